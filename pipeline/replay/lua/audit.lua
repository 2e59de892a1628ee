#!lua flags=no-writes
-- Reads what is stored of some chunks, so that the client can check that it agrees.
--
-- KEYS: scores, masses, rows
-- ARGV: the chunks' ids
-- Returns three values for each chunk: its masses, its score, and the size in bytes of its closed
-- records. Where it has none of these, they are '', 'nan' and 0.

local found = {}
for index, id in ipairs(ARGV) do
  found[3 * index - 2] = redis.call('HGET', KEYS[2], id) or ''
  found[3 * index - 1] = redis.call('ZSCORE', KEYS[1], id) or 'nan'
  found[3 * index] = redis.call('HSTRLEN', KEYS[3], id)
end
return found
