-- Stores the catalog in one shard. From then on, the shard takes only batches read under it.
--
-- KEYS     state
-- ARGV     the newest revision that may be replaced, revision, catalog, format, number of shards
-- Returns  1, or 0 if a newer one is there

if (tonumber(redis.call('HGET', KEYS[1], 'revision')) or 0) > tonumber(ARGV[1]) then return 0 end
redis.call('HSET', KEYS[1],
  'revision', ARGV[2], 'catalog', ARGV[3], 'format', ARGV[4], 'shards', ARGV[5])
return 1
