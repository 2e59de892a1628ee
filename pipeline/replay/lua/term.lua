#!lua flags=allow-oom
-- Makes the shard refuse inserts from the roles of earlier terms.
--
-- KEYS: state
-- ARGV: the new term

local exists, newest = unpack(redis.call('HMGET', KEYS[1], 'capacity', 'term'))
if exists and tonumber(newest or 0) < tonumber(ARGV[1]) then
  redis.call('HSET', KEYS[1], 'term', ARGV[1])
end
