#!lua flags=allow-oom
-- Sets the masses of some rows, and recomputes their chunks' scores. An update for an evicted row
-- is dropped and counted.
--
-- KEYS: state, scores, masses
-- ARGV: the fence (0 for none), the number of updates in each chunk (a byte each), their slots (a
--       byte each), their masses, then the chunks' ids. There are at most 2,000 ids, since `unpack`
--       fails near 8,000 values.
-- Returns the number of updates that were dropped.

--#include masses

local state, scores, masses = KEYS[1], KEYS[2], KEYS[3]
local fence, counts, slots, packed = tonumber(ARGV[1]), ARGV[2], ARGV[3], ARGV[4]
local byte = string.byte

local newest = tonumber(redis.call('HGET', state, 'fence'))
if not newest then
  return redis.error_reply('SUPERSEDED The replay was deleted.')
elseif fence > 0 and fence < newest then
  return redis.error_reply('SUPERSEDED Another learner has taken over.')
end

local chunks = redis.call('HMGET', masses, unpack(ARGV, 5))
local new_masses, new_scores, written, done, stale = {}, {}, 0, 0, 0
for index = 1, #chunks do
  local chunk, count = chunks[index], byte(counts, index)
  if chunk then
    local size = #chunk / 4
    local values, given = read_masses(chunk, size), read_masses(packed, count, done * 4 + 1)
    local places = {byte(slots, done + 1, done + count)}
    for row = 1, count do
      local slot = places[row] + 1
      if slot <= size and values[slot] > 0 then
        values[slot] = given[row]
      else
        stale = stale + 1
      end
    end
    local id = ARGV[4 + index]
    new_masses[written + 1], new_masses[written + 2] = id, pack_masses(values, size)
    new_scores[written + 1], new_scores[written + 2] = sum(values, size), id
    written = written + 2
  else
    stale = stale + count
  end
  done = done + count
end

if written > 0 then
  redis.call('HSET', masses, unpack(new_masses))
  redis.call('ZADD', scores, unpack(new_scores))
end
if stale > 0 then
  redis.call('HINCRBY', state, 'stale_updates', stale)
end
return stale
