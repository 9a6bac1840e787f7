SELECT retrace._lock_out_batches();

ALTER TABLE retrace._trips ADD route bytea;
ALTER TABLE retrace._trips ALTER route SET STORAGE EXTERNAL;

CREATE TABLE retrace._cube_queue (
    change_id bigserial PRIMARY KEY,  -- a traversal is always added under a lower one than it is taken away
    road_id bigint[] NOT NULL,
    day bigint[] NOT NULL,  -- the date, in days from 1 January 2000
    hour_bin bigint[] NOT NULL,
    count bigint[] NOT NULL,
    distance bigint[] NOT NULL,
    duration bigint[] NOT NULL,
    squares bigint[] NOT NULL
);
ALTER TABLE retrace._cube_queue
    ALTER road_id SET STORAGE EXTERNAL, ALTER day SET STORAGE EXTERNAL, ALTER hour_bin SET STORAGE EXTERNAL,
    ALTER count SET STORAGE EXTERNAL, ALTER distance SET STORAGE EXTERNAL, ALTER duration SET STORAGE EXTERNAL,
    ALTER squares SET STORAGE EXTERNAL;  -- compressing them would cost more than all else
SELECT pg_extension_config_dump('retrace._cube_queue', '');
SELECT pg_extension_config_dump('retrace._cube_queue_change_id_seq', '');

DELETE FROM retrace._chores AS chore USING retrace._chores AS twin WHERE chore.chore = twin.chore AND chore.part > twin.part;
ALTER TABLE retrace._chores DROP part, ADD PRIMARY KEY (chore);

DELETE FROM retrace._packed;  -- their format has changed, and they are packed again from the source

DROP FUNCTION retrace._cast_bytes(float8[]), retrace._cast_bytes(int8[]), retrace._cast_bytes(timestamptz[]),
    retrace._digest, retrace._fold, retrace._fold_parts, retrace._add_to_cells;

SELECT retrace.relearn();
