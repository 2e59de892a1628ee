#!lua flags=no-writes
-- The records of one chunk, whether it is closed or still the open tail.
--
-- KEYS: state, rows, tail
-- ARGV: the chunk's id

if redis.call('HGET', KEYS[1], 'last_id') == ARGV[1] and redis.call('EXISTS', KEYS[3]) == 1 then
  return redis.call('GET', KEYS[3])
end
return redis.call('HGET', KEYS[2], ARGV[1])
