#!lua flags=allow-oom
-- Records that a worker lives, by Redis's clock. The learner's entry is also its lease.
--
-- KEYS: run, workers
-- ARGV: id, term, fence, worker, its description, lease milliseconds

--#include guard

redis.set_repl(redis.REPL_NONE)
return refusal() or redis.call('HSET', KEYS[2], ARGV[4], text(now_ms() + ARGV[6]) .. ' ' .. ARGV[5])
