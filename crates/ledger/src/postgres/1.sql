CREATE TABLE troth.migrations (version integer PRIMARY KEY);

-- A body is text and not jsonb, which would rewrite the bytes that were hashed.
CREATE TABLE troth.events (
    run text COLLATE "C" NOT NULL,
    seq bigint NOT NULL,
    hash text NOT NULL,
    body text NOT NULL,
    PRIMARY KEY (run, seq)
);
CREATE TABLE troth.blobs (digest text COLLATE "C" PRIMARY KEY, bytes bytea NOT NULL);
CREATE TABLE troth.holdings (
    run text COLLATE "C" NOT NULL,
    digest text COLLATE "C" NOT NULL,
    PRIMARY KEY (run, digest)
);
CREATE INDEX ON troth.holdings (digest);
CREATE TABLE troth.files (
    run text COLLATE "C" NOT NULL,
    path text NOT NULL,
    part bigint NOT NULL,
    bytes bytea NOT NULL,
    PRIMARY KEY (run, path, part)
);

CREATE TABLE troth.runs (
    key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id text COLLATE "C" NOT NULL UNIQUE,
    workflow text NOT NULL,
    file text NOT NULL,
    digest text NOT NULL,
    is_listed boolean NOT NULL,
    status text NOT NULL,
    started_at bigint NOT NULL,
    updated_at bigint NOT NULL,
    wake_at bigint,
    cost_usd double precision NOT NULL,
    worked_ms bigint NOT NULL,
    length bigint NOT NULL,
    hash text NOT NULL
);
CREATE INDEX ON troth.runs (status, key);
CREATE INDEX ON troth.runs (workflow, key);
CREATE INDEX ON troth.runs (wake_at) WHERE wake_at IS NOT NULL;

CREATE TABLE troth.questions (
    key bigint GENERATED ALWAYS AS IDENTITY,
    id text PRIMARY KEY,
    run text COLLATE "C" NOT NULL,
    workflow text NOT NULL,
    body text NOT NULL
);
CREATE INDEX ON troth.questions (run);

CREATE SEQUENCE troth.epochs;
CREATE TABLE troth.leases (name text PRIMARY KEY, epoch bigint NOT NULL UNIQUE, expires_at timestamptz NOT NULL);

CREATE TABLE troth.uses (key text NOT NULL, at bigint NOT NULL);
CREATE INDEX ON troth.uses (key, at);

CREATE TABLE troth.documents (
    position bigint GENERATED ALWAYS AS IDENTITY,
    kind text NOT NULL,
    key text NOT NULL,
    "group" text NOT NULL,
    version bigint NOT NULL,
    body text NOT NULL,
    PRIMARY KEY (kind, key)
);
CREATE INDEX ON troth.documents (kind, "group");

-- Whatever takes several statements is a function. A client that is frozen between two of them
-- would otherwise keep its row locks, and nobody could take its runs over.

CREATE FUNCTION troth.append(
    entry troth.runs, lease bigint, is_retry boolean,
    hashes text[], bodies text[], digests text[], blobs bytea[], question_ids text[], questions text[]
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    first bigint := entry.length - cardinality(hashes);
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    -- Whoever takes the lease over waits for this append, and then sees it. A renewal does not wait.
    IF lease IS NOT NULL THEN
        PERFORM FROM troth.leases WHERE name = entry.id AND epoch = lease FOR KEY SHARE;
        IF NOT FOUND THEN
            RETURN 'lost';
        END IF;
    END IF;

    IF first = 0 THEN
        INSERT INTO troth.runs (
            id, workflow, file, digest, is_listed, status, started_at, updated_at, wake_at, cost_usd, worked_ms, length, hash
        ) VALUES (
            entry.id, entry.workflow, entry.file, entry.digest, entry.is_listed, entry.status, entry.started_at,
            entry.updated_at, entry.wake_at, entry.cost_usd, entry.worked_ms, entry.length, entry.hash
        ) ON CONFLICT DO NOTHING;
    ELSE
        UPDATE troth.runs
        SET status = entry.status, updated_at = entry.updated_at, wake_at = entry.wake_at, cost_usd = entry.cost_usd,
            worked_ms = entry.worked_ms, length = entry.length, hash = entry.hash
        WHERE id = entry.id AND length = first;
    END IF;
    IF NOT FOUND THEN
        -- An earlier try may have landed, with only its reply lost.
        PERFORM FROM troth.events WHERE is_retry AND run = entry.id AND seq = entry.length - 1 AND hash = entry.hash;
        RETURN CASE WHEN FOUND THEN 'done' ELSE 'conflict' END;
    END IF;

    INSERT INTO troth.events
    SELECT entry.id, first + n - 1, hash, body FROM unnest(hashes, bodies) WITH ORDINALITY AS given (hash, body, n);
    IF cardinality(digests) > 0 THEN
        INSERT INTO troth.holdings SELECT entry.id, unnest(digests) ON CONFLICT DO NOTHING;
        INSERT INTO troth.blobs SELECT * FROM unnest(digests, blobs) ORDER BY 1 ON CONFLICT DO NOTHING;
    END IF;
    IF question_ids IS NOT NULL THEN
        DELETE FROM troth.questions WHERE run = entry.id AND id <> ALL (question_ids);
        INSERT INTO troth.questions (id, run, workflow, body)
        SELECT id, entry.id, entry.workflow, body FROM unnest(question_ids, questions) AS given (id, body)
        ON CONFLICT DO NOTHING;
    END IF;
    RETURN 'done';
END $$;

CREATE FUNCTION troth.forget(ids text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    finished text[];
    released text[];
BEGIN

    WITH gone AS (DELETE FROM troth.runs WHERE id = ANY (ids) AND status NOT IN ('running', 'waiting') RETURNING id)
    SELECT array_agg(id) INTO finished FROM gone;
    DELETE FROM troth.events WHERE run = ANY (finished);
    DELETE FROM troth.files WHERE run = ANY (finished);
    -- No run may come to hold a blob while it is being dropped.
    LOCK TABLE troth.holdings IN SHARE ROW EXCLUSIVE MODE;
    WITH gone AS (DELETE FROM troth.holdings WHERE run = ANY (finished) RETURNING digest)
    SELECT array_agg(DISTINCT digest) INTO released FROM gone;
    DELETE FROM troth.blobs AS blob
    WHERE digest = ANY (released) AND NOT EXISTS (SELECT FROM troth.holdings WHERE digest = blob.digest);
END $$;

CREATE FUNCTION troth.spend(spender text, most bigint, since bigint, moment bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended(spender, 0));
    DELETE FROM troth.uses WHERE key = spender AND at <= since;
    INSERT INTO troth.uses SELECT spender, moment WHERE (SELECT count(*) FROM troth.uses WHERE key = spender) < most;
    RETURN FOUND;
END $$;
