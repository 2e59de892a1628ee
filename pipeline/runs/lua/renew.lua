#!lua flags=allow-oom
-- Extends the owner's lease.
--
-- KEYS: run
-- ARGV: id, term, 0, owner, lease milliseconds, seconds that the run has lived

--#include guard

return refusal() or redis.call('HSET', KEYS[1], 'owner', ARGV[4],
  'owner_until_ms', text(now_ms() + ARGV[5]), 'seconds', ARGV[6])
