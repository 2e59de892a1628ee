#!lua flags=no-writes
-- What is stored of some chunks: for each its masses, its score and the bytes of its closed
-- records, or '', 'nan' and 0 where there are none.
--
-- KEYS: scores, masses, rows
-- ARGV: the chunks' ids

local found = {}
for index, id in ipairs(ARGV) do
  found[3 * index - 2] = redis.call('HGET', KEYS[2], id) or ''
  found[3 * index - 1] = redis.call('ZSCORE', KEYS[1], id) or 'nan'
  found[3 * index] = redis.call('HSTRLEN', KEYS[3], id)
end
return found
