CREATE TABLE retrace._tgain_models (
    name text PRIMARY KEY CHECK (name NOT IN ('', 'default', 'shipped')),
    is_default boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL DEFAULT now(),
    fixes bigint,
    error_m real,
    smoother_error_m real,
    within_radius real,
    script bytea NOT NULL,   -- TorchScript, which is what runs
    weights bytea NOT NULL,  -- the same generator as plain arrays, in an .npz file
    digest bytea GENERATED ALWAYS AS (sha256(script)) STORED
);
CREATE UNIQUE INDEX _tgain_models_default ON retrace._tgain_models (is_default) WHERE is_default;
SELECT pg_extension_config_dump('retrace._tgain_models', '');
