#!lua flags=allow-oom
-- Draws chunks in proportion to their scores, by rejection under an envelope.
--
-- The scores are cut into bands that halve from the top score down. A try picks a band by
-- count x upper bound, then a rank in it, and keeps that chunk with probability score / bound.
--
-- KEYS: state, scores
-- ARGV: seed, draws wanted, most tries, the envelope that the caller assumed (0 for this
--       shard's own), rows to count as sampled
-- Returns {this shard's envelope, its rows, the ids drawn joined by spaces}.

local state, scores = KEYS[1], KEYS[2]
local wanted, tries, assumed = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local random, floor, call = math.random, math.floor, redis.call

local counters = call('HMGET', state, 'inserted', 'evicted')
if not counters[1] then
  return redis.error_reply('SUPERSEDED The replay was deleted.')
end
local chunks = call('ZCARD', scores)
if chunks == 0 then
  return {'0', 0, ''}
end

local bands, envelope, above = {}, 0, 0
local bound = tonumber(call('ZRANGE', scores, -1, -1, 'WITHSCORES')[2])
for left = math.ceil(math.log(chunks) / math.log(2)) + 4, 1, -1 do
  local reached = left == 1 and chunks or call('ZCOUNT', scores, bound / 2, '+inf')
  if reached > above then
    envelope = envelope + (reached - above) * bound
    bands[#bands + 1] = {
      lowest_rank = chunks - reached, count = reached - above, bound = bound, ends = envelope}
  end
  if reached == chunks then
    break
  end
  above, bound = reached, bound / 2
end

-- Tries that fall between the true envelope and the assumed one are misses. That keeps the
-- draws of several shards in the right proportion.
local span = math.max(assumed, envelope)
local drawn, found, by_rank = {}, 0, {}
math.randomseed(tonumber(ARGV[1]))
for _ = 1, tries do
  local point = random() * span
  if point < envelope then
    local index = 1
    while point >= bands[index].ends do
      index = index + 1
    end
    local band = bands[index]
    local rank = band.lowest_rank + floor(random() * band.count)
    local chunk = by_rank[rank]
    if not chunk then
      chunk = call('ZRANGE', scores, rank, rank, 'WITHSCORES')
      chunk[2] = tonumber(chunk[2])
      by_rank[rank] = chunk
    end
    if random() * band.bound < chunk[2] then
      found = found + 1
      drawn[found] = chunk[1]
      if found == wanted then
        break
      end
    end
  end
end

call('HINCRBY', state, 'sampled', ARGV[5])
return {string.format('%.17g', envelope), counters[1] - counters[2], table.concat(drawn, ' ')}
