-- TGAIN's models. Trained ones are rows, and so travel with dumps and replicas. The shipped one is a
-- file of the Python package, and is the default while no row is.

CREATE OR REPLACE FUNCTION retrace._tgain_require_superuser() RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) THEN
        RAISE 'only a superuser may register a TGAIN model' USING ERRCODE = 'insufficient_privilege',
        HINT = 'A TorchScript file is code, and runs as the server''s own user.';
    END IF;
END $$;

-- retrace_admin may write to every table, so grants alone would not keep code out of this one.
CREATE OR REPLACE FUNCTION retrace._tgain_guard() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM retrace._tgain_require_superuser();
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OF script, weights ON retrace._tgain_models
EXECUTE FUNCTION retrace._tgain_guard();

CREATE OR REPLACE VIEW retrace.tgain_models AS
SELECT 'shipped' AS name, NOT EXISTS (SELECT FROM retrace._tgain_models WHERE is_default) AS is_default,
       NULL AS created_at, NULL AS fixes, NULL AS error_m, NULL AS smoother_error_m, NULL AS within_radius
UNION ALL
SELECT name, is_default, created_at, fixes, error_m, smoother_error_m, within_radius FROM retrace._tgain_models;

-- NULL stands for the shipped model.
CREATE OR REPLACE FUNCTION retrace._tgain_digest(model text) RETURNS bytea
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    digest bytea;
BEGIN
    SELECT stored.digest INTO digest FROM retrace._tgain_models AS stored
    WHERE name = model OR (is_default AND model = 'default');
    IF NOT FOUND AND (model IN ('default', 'shipped')) IS NOT TRUE THEN
        RAISE 'there is no TGAIN model named %', quote_nullable(model) USING ERRCODE = 'undefined_object',
        HINT = 'retrace.tgain_models lists them, and `pg-retrace train` makes one.';
    END IF;
    RETURN digest;
END $$;

-- Also called before a training, so that it is not wasted.
CREATE OR REPLACE FUNCTION retrace._tgain_may_register(model text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM retrace._tgain_require_superuser();
    IF coalesce(model, '') IN ('', 'default', 'shipped') THEN
        RAISE 'a TGAIN model cannot be named %', quote_nullable(model) USING ERRCODE = 'reserved_name',
        HINT = 'Choose another name.';
    ELSIF EXISTS (SELECT FROM retrace._tgain_models WHERE name = model) THEN
        RAISE 'there is already a TGAIN model named %', quote_literal(model) USING ERRCODE = 'duplicate_object',
        HINT = 'Choose another name, or call retrace.tgain_drop first.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION retrace._tgain_check(script bytea, weights bytea) RETURNS void LANGUAGE plpython3u STRICT AS $$
from pg_retrace.server import tgain
tgain.check_model(script, weights)
$$;

CREATE OR REPLACE FUNCTION retrace.tgain_register(
    model text, script bytea, weights bytea, fixes bigint DEFAULT NULL,
    error_m float8 DEFAULT NULL, smoother_error_m float8 DEFAULT NULL, within_radius float8 DEFAULT NULL
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM retrace._tgain_may_register(model);
    PERFORM retrace._tgain_check(coalesce(script, ''), coalesce(weights, ''));
    INSERT INTO retrace._tgain_models (name, script, weights, fixes, error_m, smoother_error_m, within_radius)
    VALUES (model, script, weights, fixes, error_m, smoother_error_m, within_radius);
@plain_errors@
END $$;

CREATE OR REPLACE FUNCTION retrace.tgain_use(model text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    LOCK retrace._tgain_models IN SHARE ROW EXCLUSIVE MODE;
    PERFORM retrace._tgain_digest(model);
    UPDATE retrace._tgain_models SET is_default = false WHERE is_default AND model <> 'default';
    UPDATE retrace._tgain_models SET is_default = true WHERE name = model;
END $$;

CREATE OR REPLACE FUNCTION retrace.tgain_drop(model text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM retrace._tgain_digest(model);
    DELETE FROM retrace._tgain_models WHERE name = model;
    IF NOT FOUND THEN
        RAISE 'the model % cannot be dropped', quote_literal(model) USING ERRCODE = 'reserved_name',
        HINT = 'Give the name of a trained model, from retrace.tgain_models.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION retrace._tgain_tracks(stored bytea[]) RETURNS bytea LANGUAGE plpython3u STABLE STRICT AS $$
from pg_retrace.server import tgain
return tgain.training_tracks(stored)
$$;

-- A sample of the learned trips, for `pg-retrace train`. NULL if there are none.
CREATE OR REPLACE FUNCTION retrace._tgain_history(about_fixes bigint) RETURNS bytea
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT retrace._tgain_tracks(array_agg(track ORDER BY lot)) FROM retrace._lots
    WHERE lot <= (
        SELECT max(lot) FROM (SELECT lot, sum(fixes) OVER (ORDER BY lot) - fixes AS earlier FROM retrace._lots) AS trips
        WHERE earlier < about_fixes)
$$;

COMMENT ON VIEW retrace.tgain_models IS 'The TGAIN models: the shipped one, and those that were registered.';
COMMENT ON COLUMN retrace.tgain_models.is_default IS 'True for the one model that `model => ''default''` means.';
COMMENT ON COLUMN retrace.tgain_models.fixes IS 'The size of the history that it was trained and validated on.';
COMMENT ON COLUMN retrace.tgain_models.error_m IS 'Its error on hidden fixes of held-out trips: the geometric mean, over stretches of those trips, of the mean distance.';
COMMENT ON COLUMN retrace.tgain_models.smoother_error_m IS 'The same with the network''s output zeroed, which leaves a Kalman smoother.';
COMMENT ON COLUMN retrace.tgain_models.within_radius IS 'The share of those fixes that lay within `radius_m`.';
COMMENT ON FUNCTION retrace.tgain_register IS
'Stores a TGAIN model, given as a TorchScript file and its plain weights, after checking that both give the same answers. Only a superuser may: TorchScript is code. `pg-retrace train` calls this.';
COMMENT ON FUNCTION retrace.tgain_use IS 'Makes a TGAIN model the default. `''shipped''` goes back to the one that comes with pg-retrace.';
COMMENT ON FUNCTION retrace.tgain_drop IS 'Deletes a TGAIN model. If it was the default, the shipped one takes its place.';
