#!lua flags=allow-oom
-- Adds a collector's episodes and metrics, once however often the call is repeated.
--
-- KEYS: run, episodes, reported
-- ARGV: id, term, 0, worker, report (a random id, and its metrics), episodes ended,
--       window, rows that an actor has dropped, then the last of those episodes

--#include guard

local refused = refusal()
if refused or redis.call('HGET', KEYS[3], ARGV[4]) == ARGV[5] then
  return refused
end
redis.call('HSET', KEYS[3], ARGV[4], ARGV[5])
redis.call('HINCRBY', KEYS[1], 'episodes', ARGV[6])
if ARGV[8] ~= '0' then
  redis.call('HINCRBY', KEYS[1], 'dropped_rows', ARGV[8])
end
for index = 9, #ARGV do
  redis.call('RPUSH', KEYS[2], ARGV[index])
end
redis.call('LTRIM', KEYS[2], -tonumber(ARGV[7]), -1)
