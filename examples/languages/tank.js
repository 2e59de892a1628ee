// The tank as a JavaScript program that replayflow steps. A seed gives the episode that tank.c has.
//
//     replayflow train "exec:node tank.js" --run tank --steps 100000

const STEPS = 100, STEP_SECONDS = 20, LITRES = 20;
const MOST_W = 9000, INLET_CELSIUS = 12, JOULES_PER_LITRE_KELVIN = 4186;

let random, celsius, setpoint, flow, heaterW, now;

// Draws a number from low to high, by hashing a counter. Math.random() cannot be seeded.
function uniform(low, high) {
  let bits = (random = (random + 0x9e3779b9) | 0);
  bits = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
  bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
  return low + (high - low) * (((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32);
}

function reset(seed) {
  random = seed;
  [celsius, setpoint, flow] = [uniform(35, 55), uniform(40, 55), uniform(0.5, 2)];
  heaterW = now = 0;
  return { obs: [celsius, setpoint, heaterW, flow] };
}

function step([powerW]) {
  heaterW += 0.3 * (Math.min(Math.max(powerW, 0), MOST_W) - heaterW);
  if (uniform(0, 1) < 0.04) flow = uniform(0.5, 2);
  const drawnW = (flow / 60) * JOULES_PER_LITRE_KELVIN * (celsius - INLET_CELSIUS);
  celsius += (STEP_SECONDS * (heaterW - drawnW)) / (LITRES * JOULES_PER_LITRE_KELVIN);
  now += 1;
  const reward = -Math.abs(celsius - setpoint);
  return { obs: [celsius, setpoint, heaterW, flow], reward, truncated: now === STEPS };
}

const say = (message) => console.log(JSON.stringify(message));

say({
  observation_space: { low: null, high: null, shape: [4] },
  action_space: { low: [0], high: [MOST_W] },
});
require("node:readline")
  .createInterface({ input: process.stdin })
  .on("line", (line) => {
    const message = JSON.parse(line);
    say("reset" in message ? reset(message.reset) : step(message.step));
  });
