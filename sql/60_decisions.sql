-- Deciding changes.

CREATE OR REPLACE FUNCTION datasync._choices(id bigint, possible text[], destructive text[], may_reject boolean) RETURNS text
LANGUAGE sql STABLE
RETURN concat_ws(' ',
    (SELECT string_agg(format('SELECT datasync.approve(%s, action => %L%s);', id, action,
                              CASE WHEN action = ANY (destructive) THEN ', confirm => true' END), ' ' ORDER BY ordinal)
     FROM unnest(possible) WITH ORDINALITY a (action, ordinal)),
    CASE WHEN may_reject THEN format('SELECT datasync.reject(%s);', id) END);
COMMENT ON FUNCTION datasync._choices IS 'Internal: every call that would decide a change';

CREATE OR REPLACE FUNCTION datasync._undecided(id bigint) RETURNS datasync.change LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c datasync.change;
    earlier record;
BEGIN
    -- Before the lock, which could hold up the sidecar that this waits for.
    PERFORM datasync._catch_up(h.sync_id) FROM datasync.change h WHERE h.id = _undecided.id AND h.status = 'pending';
    SELECT * INTO c FROM datasync.change h WHERE h.id = _undecided.id FOR UPDATE;
    IF NOT FOUND THEN
        RAISE 'change % does not exist', id USING ERRCODE = 'undefined_object', HINT = 'TABLE datasync.pending_approvals;';
    ELSIF c.status <> 'pending' THEN
        RAISE 'change % is already %', id, c.status USING ERRCODE = 'object_not_in_prerequisite_state',
            DETAIL = CASE WHEN c.decided_by IS NULL THEN 'The sync''s settings decided it.'
                          ELSE format('%s decided it at %s.', c.decided_by, c.decided_at) END,
            HINT = 'TABLE datasync.pending_approvals;';
    END IF;
    PERFORM datasync._check_home(s) FROM datasync.sync s WHERE s.id = c.sync_id;
    -- A lower id that is applied later can't bear on this decision, so it holds nothing up.
    WITH verdicts AS MATERIALIZED (SELECT * FROM datasync._change_verdicts(c.sync_id, c.table_id))
    SELECT v.*, h.summary INTO earlier FROM verdicts v JOIN datasync.change h USING (id)
    WHERE v.id < c.id AND v.route IN ('wait', 'fail') AND v.ordinal < (SELECT w.ordinal FROM verdicts w WHERE w.id = c.id)
    ORDER BY v.id LIMIT 1;
    IF FOUND THEN
        RAISE 'change % must be decided before change %', earlier.id, id USING ERRCODE = 'object_not_in_prerequisite_state',
            DETAIL = format('A table''s changes are decided in order, and change %s is: %s. Its actions are: %s.',
                            earlier.id, earlier.summary, array_to_string(earlier.possible, ', ')),
            HINT = CASE WHEN earlier.action IS NULL THEN earlier.fix_statement ELSE format('SELECT datasync.approve(%s);', earlier.id) END;
    END IF;
    RETURN c;
END $$;
COMMENT ON FUNCTION datasync._undecided IS 'Internal: locks a change that may be decided now';

CREATE OR REPLACE FUNCTION datasync._decided(c datasync.change) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- The stream brings the sidecar a change of this very transaction, and NOTIFY would rule out PREPARE TRANSACTION.
    IF c.xid = pg_current_xact_id()::text::bigint THEN
        RETURN;
    END IF;
    -- With no sidecar to do it, the sync stops saying that it waits for a person once it doesn't.
    IF NOT datasync._is_served(c.sync_id) THEN
        UPDATE datasync.sync_state SET state = 'starting', detail = NULL
        WHERE sync_id = c.sync_id AND state = 'pending_schema_approval'
          AND NOT EXISTS (SELECT FROM datasync._change_verdicts(c.sync_id) WHERE route IN ('wait', 'await_target', 'reopen'));
    END IF;
    PERFORM datasync._wake(c.sync_id);
END $$;
COMMENT ON FUNCTION datasync._decided IS 'Internal: lets a sync know of a decision';

CREATE OR REPLACE FUNCTION datasync.approve(
    id bigint, action text DEFAULT NULL, target text DEFAULT NULL, backfill boolean DEFAULT NULL,
    confirm boolean DEFAULT false, note text DEFAULT NULL
) RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    c datasync.change := datasync._undecided(id);
    verdict record;
BEGIN
    PERFORM datasync._check_column_name(c.sync_id, target) WHERE c.column_name IS NOT NULL;
    -- The name comes first, as it bears on what is possible.
    UPDATE datasync.change h SET
        target_column = CASE WHEN c.column_name IS NOT NULL THEN target END,
        target_table = CASE WHEN c.column_name IS NULL AND target IS NOT NULL THEN datasync._target_name(c.sync_id, target, coalesce(
            (SELECT v.new_schema FROM datasync._change_verdicts(c.sync_id, c.table_id) v WHERE v.id = id), 'public')) END,
        backfill = backfill, obstacle = NULL
    WHERE h.id = id;
    SELECT v.*, datasync._choices(id, v.possible, v.destructive, v.may_reject) AS choices INTO verdict
    FROM datasync._change_verdicts(c.sync_id, c.table_id) v WHERE v.id = id;
    IF NOT FOUND OR verdict.route = 'ignore' THEN
        RAISE 'change % needs no decision', id USING ERRCODE = 'object_not_in_prerequisite_state',
            DETAIL = coalesce(verdict.detail, 'Its table is not in the sync.'), HINT = 'TABLE datasync.pending_approvals;';
    ELSIF verdict.blocker_kind = 'dependents' THEN
        RAISE 'change % cannot be approved yet, as %', id, verdict.blocker
            USING ERRCODE = 'dependent_objects_still_exist', HINT = verdict.fix;
    ELSIF action IS NULL AND verdict.action IS NULL THEN
        RAISE 'change % has no default action, as %', id, verdict.blocker USING ERRCODE = 'invalid_parameter_value',
            DETAIL = format('The possible actions are: %s.', array_to_string(verdict.possible, ', ')), HINT = verdict.choices;
    END IF;

    action := coalesce(action, verdict.possible[1]);
    IF action <> ALL (verdict.possible) THEN
        RAISE 'action "%" does not apply to change %', action, id USING ERRCODE = 'invalid_parameter_value',
            DETAIL = format('The change is %s: %s. The possible actions are: %s.', c.kind, c.summary,
                            array_to_string(verdict.possible, ', ')),
            HINT = verdict.choices;
    ELSIF target IS NOT NULL AND (action NOT IN ('add', 'adopt', 'new_column', 'new_table', 'rename')
                                  OR c.kind IN ('add_enum_value', 'attach_partition')) THEN
        RAISE 'action "%" of change % takes no target', action, id USING ERRCODE = 'invalid_parameter_value',
            DETAIL = format('The possible actions are: %s.', array_to_string(verdict.possible, ', ')), HINT = verdict.choices;
    ELSIF action = ANY (verdict.destructive) AND confirm IS NOT TRUE THEN
        RAISE 'action "%" destroys data at the target, and needs confirm => true', action
            USING ERRCODE = 'invalid_parameter_value',
            DETAIL = format('The possible actions are: %s.', array_to_string(verdict.possible, ', ')),
            HINT = format('SELECT datasync.approve(%s, action => %L%s%s, confirm => true);', id, action,
                          ', target => ' || quote_literal(target), ', backfill => ' || backfill);
    END IF;

    UPDATE datasync.change h
    SET status = 'approved', action = action, note = note, decided_by = datasync._role(), decided_at = now() WHERE h.id = id;
    SELECT v.*, verdict.choices INTO verdict FROM datasync._change_verdicts(c.sync_id, c.table_id) v WHERE v.id = id;
    IF verdict.route = 'reopen' THEN
        RAISE 'change % cannot be approved that way: %', id, verdict.blocker USING ERRCODE = 'invalid_parameter_value',
            DETAIL = format('The possible actions are: %s.', array_to_string(verdict.possible, ', ')), HINT = verdict.choices;
    END IF;
    PERFORM datasync._decided(c), datasync._audit_decision(h, 'approve') FROM datasync.change h WHERE h.id = id;
    RETURN verdict.detail;
END $$;
COMMENT ON FUNCTION datasync.approve IS
    'Approves a change with an action, or with its default one, and says what will happen. A destructive one needs confirm';

-- The planner judges a change as if the earlier ones had their default actions, so one judgement serves for many decisions.
-- It doesn't past a withheld column, nor where it has an objection, and there the table's turn ends.
CREATE OR REPLACE FUNCTION datasync._approve_round(sync_id integer, only_table integer, note text, INOUT stuck integer[], OUT approved bigint[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    v record;
    c datasync.change;
    woken datasync.change;
    ended integer[] := stuck;
    withholding integer[] := '{}';
    begun integer[] := '{}';
BEGIN
    approved := '{}';
    FOR v IN SELECT j.*, h.table_id, h.obstacle FROM datasync._change_verdicts(sync_id, only_table) j JOIN datasync.change h USING (id)
             WHERE j.route IN ('wait', 'withhold', 'fail') ORDER BY j.id LOOP
        CONTINUE WHEN v.table_id = ANY (ended);
        IF v.action IS NOT NULL AND v.blocker_kind IS NULL AND v.obstacle IS NULL AND v.possible[1] <> ALL (v.destructive)
           AND (v.route = 'withhold' OR v.table_id <> ALL (withholding))
        THEN
            UPDATE datasync.change h SET status = 'approved', action = v.possible[1], note = note, decided_by = datasync._role(), decided_at = now(),
                target_column = NULL, target_table = NULL, backfill = NULL
            WHERE h.id = v.id AND h.status = 'pending' RETURNING * INTO c;
            CONTINUE WHEN NOT FOUND;
            PERFORM datasync._audit_decision(c, 'approve');
            approved := approved || v.id;
            begun := begun || v.table_id;
            withholding := CASE v.route WHEN 'withhold' THEN withholding || v.table_id ELSE withholding END;
            IF woken.id IS NULL OR c.xid <> pg_current_xact_id()::text::bigint THEN
                woken := c;
            END IF;
            CONTINUE;
        END IF;
        ended := ended || v.table_id;
        CONTINUE WHEN v.table_id = ANY (begun);
        IF v.action IS NULL THEN
            RAISE NOTICE 'change % has no default action, as %', v.id, v.blocker
                USING DETAIL = 'It is passed over, with the later changes of its table.', HINT = v.fix;
            stuck := stuck || v.table_id;
        ELSE
            PERFORM datasync.approve(v.id, note => note);
            approved := approved || v.id;
        END IF;
    END LOOP;
    IF woken.id IS NULL THEN
        RETURN;
    END IF;
    FOR v IN SELECT * FROM datasync._change_verdicts(sync_id, only_table) WHERE route = 'reopen' AND id = ANY (approved) ORDER BY id LOOP
        RAISE 'change % cannot be approved that way: %', v.id, v.blocker USING ERRCODE = 'invalid_parameter_value',
            DETAIL = format('The possible actions are: %s.', array_to_string(v.possible, ', ')),
            HINT = datasync._choices(v.id, v.possible, v.destructive, v.may_reject);
    END LOOP;
    PERFORM datasync._decided(woken);
END $$;
COMMENT ON FUNCTION datasync._approve_round IS
    'Internal: approves as many changes as one judgement allows, and notes the tables that are stuck at one without a default action';

CREATE OR REPLACE FUNCTION datasync.approve_all(sync text, table_name text DEFAULT NULL, note text DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s datasync.sync := datasync._sync(sync);
    only_table integer := CASE WHEN table_name IS NOT NULL THEN (datasync._find_table(s, table_name)).id END;
    total bigint := 0;
    approved bigint[];
    stuck integer[] := '{}';
BEGIN
    PERFORM datasync._check_home(s), datasync._catch_up(s.id);
    -- One decision can bring another change to need one.
    LOOP
        SELECT * INTO stuck, approved FROM datasync._approve_round(s.id, only_table, note, stuck);
        EXIT WHEN approved = '{}';
        total := total + cardinality(approved);
    END LOOP;
    RETURN total;
END $$;
COMMENT ON FUNCTION datasync.approve_all IS
    'Approves each pending change of a sync, or of one table, with its default action, which destroys nothing. Gives their number';

CREATE OR REPLACE FUNCTION datasync.reject(id bigint, note text DEFAULT NULL) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    c datasync.change := datasync._undecided(id);
    verdict record;
BEGIN
    SELECT * INTO verdict FROM datasync._change_verdicts(c.sync_id, c.table_id) v WHERE v.id = id;
    IF NOT FOUND OR verdict.route = 'ignore' THEN
        RAISE 'change % needs no decision', id USING ERRCODE = 'object_not_in_prerequisite_state',
            DETAIL = coalesce(verdict.detail, 'Its table is not in the sync.'), HINT = 'TABLE datasync.pending_approvals;';
    ELSIF verdict.blocker_kind = 'dependents' AND c.column_name IS NOT NULL THEN
        RAISE 'change % cannot be rejected yet, as %', id, verdict.blocker
            USING ERRCODE = 'dependent_objects_still_exist', HINT = verdict.fix;
    ELSIF NOT verdict.may_reject THEN
        RAISE 'change % (%) cannot be rejected', id, c.kind USING ERRCODE = 'invalid_parameter_value',
            DETAIL = format('Rejecting means not carrying a column or table. The possible actions are: %s.',
                            array_to_string(verdict.possible, ', ')),
            HINT = datasync._choices(id, verdict.possible, verdict.destructive, false);
    END IF;
    UPDATE datasync.change h
    SET status = 'rejected', note = note, obstacle = NULL, decided_by = datasync._role(), decided_at = now() WHERE h.id = id;
    PERFORM datasync._decided(c), datasync._audit_decision(h, 'reject') FROM datasync.change h WHERE h.id = id;
END $$;
COMMENT ON FUNCTION datasync.reject IS 'Decides not to carry the column or table that a change brings';
