-- Shared by the scripts that change masses. A chunk's masses are little-endian float32 values.
-- Invariant: a chunk's score is the sum of its masses, recomputed at every change.

local formats = {}

local function format(count)
  formats[count] = formats[count] or ('<' .. string.rep('f', count))
  return formats[count]
end

-- The table has one value too many: struct.unpack ends with the position that it reached.
local function read_masses(packed, count, position)
  return {struct.unpack(format(count), packed, position or 1)}
end

local function pack_masses(masses, count)
  return struct.pack(format(count), unpack(masses, 1, count))
end

local function sum(masses, count)
  local total = 0
  for slot = 1, count do
    total = total + masses[slot]
  end
  return total
end

-- Lua's own conversion would round an id to 14 digits.
local function id_text(id)
  return string.format('%.0f', id)
end
