#!lua
-- Stores a replay's layout, unless its name is taken. Returns 1 if the name now has this layout.
--
-- KEYS: replay, run
-- ARGV: the layout, the id of the run that it belongs to ('' for none)

if (redis.call('HGET', KEYS[2], 'id') or '') ~= ARGV[2] then
  return 0
end
redis.call('SET', KEYS[1], ARGV[1], 'NX')
return redis.call('GET', KEYS[1]) == ARGV[1] and 1 or 0
