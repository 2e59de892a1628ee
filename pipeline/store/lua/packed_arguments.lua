-- Unpacks the arguments of a script that has too many for one command, and is put before its code.
-- They arrive in ARGV[1] as a RESP array of bulk strings, and the script sees them as its ARGV.

local ARGV = (function(packed)
  local words, at = {}, string.find(packed, '\n', 1, true) + 1
  while at <= #packed do
    local length, first = string.match(packed, '^%$(%d+)\r\n()', at)
    words[#words + 1] = string.sub(packed, first, first + length - 1)
    at = first + length + 2
  end
  return words
end)(ARGV[1])
