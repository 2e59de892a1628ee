#!lua flags=allow-oom
-- Applies the commands that repair a shard in one step, and returns 1. If the shard has taken rows
-- since it was read, it changes nothing and returns 0.
--
-- KEYS: state, scores, masses, rows, order, tail, writers
-- ARGV: `inserted` as it was read, then for each command its name, the place of its key in KEYS,
--       the number of its arguments, and those arguments

if redis.call('HGET', KEYS[1], 'inserted') ~= ARGV[1] then
  return 0
end
local at = 2
while at <= #ARGV do
  local last = at + 2 + ARGV[at + 2]
  redis.call(ARGV[at], KEYS[tonumber(ARGV[at + 1])], unpack(ARGV, at + 3, last))
  at = last + 1
end
return 1
