-- Cache keys. Whoever changes what a token stands for renews it in the same transaction.
-- They are random, so that a rolled-back change can never be mistaken for a later one.
CREATE TABLE retrace._state (
    roads_token uuid NOT NULL DEFAULT gen_random_uuid(),   -- roads
    learned_token uuid NOT NULL DEFAULT gen_random_uuid()  -- settings, tdc and _fitted
);
CREATE UNIQUE INDEX ON retrace._state ((true));
INSERT INTO retrace._state DEFAULT VALUES;

-- Empty until configured, so that a dump's row meets no row of the extension's own.
CREATE TABLE retrace._settings (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    timezone text,
    bin interval CHECK (bin BETWEEN '5 min' AND '60 min'),
    max_gap interval CHECK (max_gap BETWEEN '5 min' AND '12 h')
);
SELECT pg_extension_config_dump('retrace._settings', '');
