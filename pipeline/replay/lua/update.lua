#!lua flags=allow-oom
-- Replaces the masses and scores of some chunks, each only if its masses are still those that the
-- caller read. So rows that were added, evicted or updated since then are never overwritten.
--
-- KEYS: state, scores, masses
-- ARGV: the fence (0 for none), the number of updates to count as dropped, the new scores (a
--       little-endian double each), the chunks' ids, their masses as read, then their new masses.
--       There are at most 1,000 chunks, since `unpack` fails near 8,000 values.
-- Returns the place from 0 of each chunk that had changed, and was left as it is.

local state, scores, masses = KEYS[1], KEYS[2], KEYS[3]
local fence, count = tonumber(ARGV[1]), #ARGV[3] / 8

local newest = tonumber(redis.call('HGET', state, 'fence'))
if not newest then
  return redis.error_reply('SUPERSEDED The replay was deleted.')
elseif fence > 0 and fence < newest then
  return redis.error_reply('SUPERSEDED Another learner has taken over.')
end

local stored = count > 0 and redis.call('HMGET', masses, unpack(ARGV, 4, 3 + count))
local sums = {struct.unpack('<' .. string.rep('d', count), ARGV[3])}
local new_masses, new_scores, written, changed = {}, {}, 0, {}
for index = 1, count do
  if stored[index] == ARGV[3 + count + index] then
    local id = ARGV[3 + index]
    new_masses[written + 1], new_masses[written + 2] = id, ARGV[3 + 2 * count + index]
    new_scores[written + 1], new_scores[written + 2] = sums[index], id
    written = written + 2
  else
    changed[#changed + 1] = index - 1
  end
end

if written > 0 then
  redis.call('HSET', masses, unpack(new_masses))
  redis.call('ZADD', scores, unpack(new_scores))
end
if ARGV[2] ~= '0' then
  redis.call('HINCRBY', state, 'stale_updates', ARGV[2])
end
return changed
