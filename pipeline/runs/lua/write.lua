#!lua flags=allow-oom
-- Runs one command on one of a run's keys, if the writer is still entitled to.
--
-- KEYS: run, the key to write
-- ARGV: id, term, fence, 1 to keep the write out of the append-only file, command, arguments

--#include guard

if ARGV[4] == '1' then
  redis.set_repl(redis.REPL_NONE)
end
return refusal() or redis.call(ARGV[5], KEYS[2], unpack(ARGV, 6))
