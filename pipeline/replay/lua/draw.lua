#!lua flags=allow-oom
-- Draws chunks in proportion to their scores, by rejection under an envelope.
--
-- The scores are cut into bands from the top score down. A try picks a band by count x upper
-- bound, then a rank in it, and keeps that chunk with probability score / bound. The bands are
-- narrow, so most tries are kept by the band's lower bound alone, without reading a score.
--
-- With a recency above 0, a try must also reach one of several cutoffs in the order of the chunks.
-- They are spaced so that a chunk at a place from 0 to 1 passes with probability place^recency.
--
-- KEYS: state, scores, masses, order
-- ARGV: seed, draws wanted, most tries, the envelope that the caller assumed (0 for this
--       shard's own), rows to count as sampled, recency
-- Returns {this shard's envelope, its rows, each draw's place from 0 among the chunks drawn, their
--          ids, their masses}.

local BANDS_PER_HALVING, CUTOFFS = 4, 16

local state, scores = KEYS[1], KEYS[2]
local wanted, tries, assumed = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local random, floor, call = math.random, math.floor, redis.call

local counters = call('HMGET', state, 'inserted', 'evicted')
if not counters[1] then
  return redis.error_reply('SUPERSEDED The replay was deleted.')
end
local chunks = call('ZCARD', scores)
if chunks == 0 then
  return {'0', 0, {}, {}, {}}
end

-- Invariant: the last band, which takes all the rest, is at most a sixteenth of the envelope.
local bands, envelope, above = {}, 0, 0
local bound = tonumber(call('ZRANGE', scores, -1, -1, 'WITHSCORES')[2])
while above < chunks do
  local is_last = (chunks - above) * bound * 15 <= envelope
  local least = is_last and 0 or bound * 0.5 ^ (1 / BANDS_PER_HALVING)
  local reached = call('ZCOUNT', scores, least, '+inf')
  if reached > above then
    envelope = envelope + (reached - above) * bound
    bands[#bands + 1] = {
      lowest_rank = chunks - reached, count = reached - above,
      least = least, bound = bound, ends = envelope}
  end
  above, bound = reached, least
end

-- The ids of a shard's chunks rise in their order.
local recency, cutoffs = tonumber(ARGV[6]), {}
for index = 1, recency > 0 and CUTOFFS or 0 do
  local place = ((index - 1) / CUTOFFS) ^ (1 / recency)
  cutoffs[index] = tonumber(call('LINDEX', KEYS[4], floor(place * chunks)))
end

-- Tries that fall between the true envelope and the assumed one are misses. That keeps the
-- draws of several shards in the right proportion.
local span = math.max(assumed, envelope)
local drawn, found, ids, places = {}, 0, {}, {}
math.randomseed(tonumber(ARGV[1]))
for _ = 1, tries do
  local point = random() * span
  if point < envelope then
    local index = 1
    while point >= bands[index].ends do
      index = index + 1
    end
    local band = bands[index]
    local rank, height = band.lowest_rank + floor(random() * band.count), random() * band.bound
    local id = places[rank] and ids[places[rank] + 1] or call('ZRANGE', scores, rank, rank)[1]
    local is_recent = recency == 0 or tonumber(id) >= cutoffs[random(CUTOFFS)]
    if is_recent and (height < band.least or height < tonumber(call('ZSCORE', scores, id))) then
      if not places[rank] then
        places[rank] = #ids
        ids[#ids + 1] = id
      end
      found = found + 1
      drawn[found] = places[rank]
      if found == wanted then
        break
      end
    end
  end
end

call('HINCRBY', state, 'sampled', ARGV[5])
local masses = found > 0 and call('HMGET', KEYS[3], unpack(ids)) or {}
return {string.format('%.17g', envelope), counters[1] - counters[2], drawn, ids, masses}
