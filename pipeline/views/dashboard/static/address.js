// The address holds all that the reader has chosen, so a reload or a shared link shows the same.
//
//   #filter=cart&sort=-best&chosen=a,b&open=seeds        the list of runs
//   #runs=a,b&axis=seconds&zoom=10,20&open=settings      a view of some runs

const DEFAULTS = { runs: [], axis: "", zoom: [], filter: "", sort: "-created", chosen: [], open: [] };

export function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const value = (text, usual) => (Array.isArray(usual) ? [...new Set(text?.split(",").filter(Boolean))] : text ?? usual);
  const choices = Object.fromEntries(Object.entries(DEFAULTS).map(([key, usual]) => [key, value(given.get(key), usual)]));
  const zoom = choices.zoom.map(Number);
  return { ...choices, zoom: zoom.length === 2 && zoom.every(Number.isFinite) && zoom[0] < zoom[1] ? zoom : [] };
}

export function addressOf(choices) {
  const unusual = Object.entries(choices).filter(([key, value]) => String(value) !== String(DEFAULTS[key]));
  return `#${unusual.map(([key, value]) => `${key}=${[value].flat().map(encodeURIComponent)}`).join("&")}`;
}

// A copy of `items` that has `item`, or lacks it.
export const toggled = (items, item, isOn) => [...items.filter((other) => other !== item), ...(isOn ? [item] : [])];
