#!lua flags=allow-oom
-- Starts a new term. Every process of the last one loses its right to write.
-- Returns the new term.
--
-- KEYS: run, workers
-- ARGV: id, the term that the caller saw lapse, 0, owner, lease milliseconds

--#include guard

local run = KEYS[1]
local term, owner = unpack(redis.call('HMGET', run, 'term', 'owner'))
if owner == ARGV[4] and tonumber(term) == ARGV[2] + 1 then
  return tonumber(term)  -- A retry after a lost reply.
end
local refused = refusal()
if refused then
  return refused
end

if redis.call('HEXISTS', run, 'closed') == 1 then
  redis.call('HDEL', run, 'flow_run')  -- Its owner was not lost, and ends it itself.
end
redis.call('HDEL', run, 'closed', 'ending', 'stop', 'error', 'learning', 'learner_done',
  'published', 'page', 'event_steps', 'joined', 'doing', 'due', 'baseline_error')
redis.call('DEL', KEYS[2])
redis.call('HSET', run, 'owner', ARGV[4], 'owner_until_ms', text(now_ms() + ARGV[5]))
if term ~= '0' then
  -- Readers who found the last owner lost have used the next number for that event.
  redis.call('HINCRBY', run, 'seq', 1)
end
return redis.call('HINCRBY', run, 'term', 1)
