-- The scripts that change masses include these functions. A chunk's masses are stored as one string
-- of little-endian float32 values.
-- Invariant: a chunk's score is the sum of its masses, recomputed at every change.

local formats = {}

local function format(count)
  formats[count] = formats[count] or ('<' .. string.rep('f', count))
  return formats[count]
end

-- Unpacks `count` masses into a table. The table has one value more, since struct.unpack ends with
-- the position that it reached.
local function read_masses(packed, count)
  return {struct.unpack(format(count), packed)}
end

local function sum(masses, count)
  local total = 0
  for slot = 1, count do
    total = total + masses[slot]
  end
  return total
end

-- Writes a chunk's id in full. Lua's own conversion would round it to 14 digits.
local function id_text(id)
  return string.format('%.0f', id)
end
