#!lua
-- Makes a run or a group, unless its name is taken. Returns 1 if the name is now ours.
--
-- KEYS: run, replay
-- ARGV: format, id, record

if redis.call('HGET', KEYS[1], 'id') == ARGV[2] then
  return 1
elseif redis.call('EXISTS', KEYS[1], KEYS[2]) > 0 then
  return 0
end
redis.call('HSET', KEYS[1], 'format', ARGV[1], 'id', ARGV[2], 'record', ARGV[3],
  'term', 0, 'fence', 0, 'seq', 0)
return 1
