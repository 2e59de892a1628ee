#!lua flags=allow-oom
-- Makes the shard refuse priority updates from learners with a lower fence, which are earlier ones.
--
-- KEYS: state
-- ARGV: the new learner's fence

local newest = tonumber(redis.call('HGET', KEYS[1], 'fence'))
if newest and newest < tonumber(ARGV[1]) then
  redis.call('HSET', KEYS[1], 'fence', ARGV[1])
end
