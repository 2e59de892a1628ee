#!lua flags=allow-oom
-- Gives a learner the lease and a new fence. Returns the fence, or 0 if another learner lives.
--
-- KEYS: run, workers
-- ARGV: id, term, 0, the learner's description, lease milliseconds

--#include guard

local refused = refusal()
if refused then
  return refused
end
local until_ms, learner = string.match(redis.call('HGET', KEYS[2], 'learner') or '0 ', '(%d+) (.*)')
if tonumber(until_ms) > now_ms() and learner ~= ARGV[4] then
  return 0
end
local fence = redis.call('HINCRBY', KEYS[1], 'fence', 1)
redis.call('HDEL', KEYS[1], 'learner_done')
redis.set_repl(redis.REPL_NONE)
redis.call('HSET', KEYS[2], 'learner', text(now_ms() + ARGV[5]) .. ' ' .. ARGV[4])
return fence
