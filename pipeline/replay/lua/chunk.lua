#!lua flags=no-writes
-- Returns the records of one chunk, whether it is closed or still the open tail.
--
-- KEYS: state, rows, tail
-- ARGV: the chunk's id

local last_id, tail_is_open = unpack(redis.call('HMGET', KEYS[1], 'last_id', 'tail_server'))
if tail_is_open and last_id == ARGV[1] then
  return redis.call('GET', KEYS[3])
end
return redis.call('HGET', KEYS[2], ARGV[1])
