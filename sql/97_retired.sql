-- Objects of earlier versions that a migration can't drop, as views depend on them until those have been replaced.

DROP VIEW IF EXISTS datasync._open_change;
DROP FUNCTION IF EXISTS datasync._verdicts;
