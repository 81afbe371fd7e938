//! Random migrations, each with the change that the manual says it makes.

use datasync_tests::{Capture, capture};
use fastrand::Rng;

use crate::history::Subject;
use crate::schema::{Column, Mapping, RANGE, Serial, Table, Type, bounds};

pub struct Migration {
    pub sql: String,
    /// Empty if it is no change.
    pub kind: &'static str,
    pub subject: Subject,
    pub class: Class,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Compatible,
    Breaking,
    /// It concerns nothing that is carried.
    Ignored,
}

pub struct Author<'a> {
    pub rng: &'a mut Rng,
    pub serial: &'a Serial,
    pub may_lack_key: bool,
    /// Under it, even a compatible change can be rejected.
    pub policy_is_approve: bool,
}

fn migration(sql: String, kind: &'static str, subject: Subject, class: Class) -> Option<Migration> {
    Some(Migration { sql, kind, subject, class })
}

impl Author<'_> {
    pub fn create(&mut self) -> (Table, Migration) {
        let partitioned = self.rng.u8(..3) == 0;
        let table = Table::random(self.rng, self.serial, partitioned);
        let sql = table.create(self.rng);
        (table, Migration { sql, kind: "add_table", subject: Subject::Table, class: Class::Compatible })
    }

    pub fn drop(table: &Table) -> Migration {
        let sql = format!("DROP TABLE {}", table.name);
        Migration { sql, kind: "drop_table", subject: Subject::Table, class: Class::Breaking }
    }

    /// Makes `table` what it will be once the migration has run.
    pub fn alter(&mut self, table: &mut Table) -> Migration {
        loop {
            let found = match self.rng.u8(..20) {
                0..3 => self.add_column(table),
                3..14 => self.alter_column(table),
                14..17 => self.alter_rows(table),
                _ => self.alter_table(table),
            };
            if let Some(migration) = found {
                table.calm = false;
                // Until it has reached its new target table, a truncation is no change.
                table.known &= migration.kind != "change_key";
                return migration;
            }
        }
    }

    fn add_column(&mut self, table: &mut Table) -> Option<Migration> {
        if table.columns.len() > 8 {
            return None;
        }
        let mut column = Column::random(self.rng, self.serial);
        if self.rng.bool() {
            column.name = table.freed.pop().unwrap_or(column.name);
        } else if (column.not_null || self.policy_is_approve) && self.rng.u8(..3) == 0 {
            column.mapping = Mapping::Rejected;
        }
        let (alter, name) = (format!("ALTER TABLE {}", table.name), &column.name);
        let mut sql = format!("{} {alter} ADD {}", column.ty.create(), column.definition());
        if column.not_null || self.rng.bool() {
            let default = column.ty.value(&format!("{}::bigint", self.rng.u32(..1_000_000)));
            sql += &format!(" DEFAULT ({default}); {alter} ALTER {name} DROP DEFAULT");
        }
        let (subject, class) =
            (Subject::Column(column.id), if column.not_null { Class::Breaking } else { Class::Compatible });
        table.columns.push(column);
        migration(sql, "add_column", subject, class)
    }

    fn alter_column(&mut self, table: &mut Table) -> Option<Migration> {
        let (index, count) = (self.rng.usize(..table.columns.len()), table.columns.len());
        let column = &mut table.columns[index];
        let (alter, name, subject) =
            (format!("ALTER TABLE {}", table.name), column.name.clone(), Subject::Column(column.id));
        let is_free = index > 1 && column.mapping == Mapping::Plain;
        match (self.rng.u8(..9), &mut column.ty) {
            (0, _) if index > 1 && count > 3 => {
                let class = if column.target().is_some() { Class::Breaking } else { Class::Ignored };
                table.freed.extend(is_free.then(|| name.clone()));
                table.columns.remove(index);
                migration(format!("{alter} DROP {name}"), "drop_column", subject, class)
            }
            (1, _) if is_free => {
                let freed = self.rng.bool().then(|| table.freed.pop()).flatten();
                column.name = freed.unwrap_or_else(|| format!("c{}_{}", column.id, self.serial.next()));
                table.freed.push(name.clone());
                migration(
                    format!("{alter} RENAME {name} TO {}", column.name),
                    "rename_column",
                    subject,
                    Class::Breaking,
                )
            }
            (2 | 3, ty) if is_free || (index == 0 && !table.partitioned) => {
                *ty = ty.wider()?;
                migration(format!("{alter} ALTER {name} TYPE {}", ty.sql()), "widen_type", subject, Class::Compatible)
            }
            (4, ty) if is_free => {
                let new = Type::random(self.rng, self.serial);
                // Polling may take a clause for a widening if the type allows that, or for less if it stays.
                if capture() == Capture::Polling
                    && std::iter::successors(Some(ty.clone()), Type::wider).any(|it| it == new)
                {
                    return None;
                }
                *ty = new;
                let create = ty.create();
                let ty = ty.sql();
                let sql = format!("{create} {alter} ALTER {name} TYPE {ty} USING {}", column.value(self.rng));
                migration(sql, "change_type", subject, Class::Breaking)
            }
            (5, _) if is_free && std::mem::take(&mut column.not_null) => {
                migration(format!("{alter} ALTER {name} DROP NOT NULL"), "drop_not_null", subject, Class::Compatible)
            }
            (6 | 7, Type::Enum { name, labels }) if is_free => {
                let label = format!("l{}", self.serial.next());
                if self.rng.bool() {
                    labels.push(label.clone());
                    let sql = format!("ALTER TYPE {name} ADD VALUE '{label}'");
                    return migration(sql, "add_enum_value", subject, Class::Compatible);
                }
                let old = std::mem::replace(&mut labels[0], label.clone());
                let sql = format!("ALTER TYPE {name} RENAME VALUE '{old}' TO '{label}'");
                migration(sql, "change_values", subject, Class::Breaking)
            }
            (8, _) if self.rng.u8(..4) == 0 => {
                let rewrite =
                    if table.partitioned { "" } else { "CLUSTER {} USING passing;" }.replace("{}", &table.name);
                let sql = format!("CREATE INDEX passing ON {} (k); {rewrite} DROP INDEX passing", table.name);
                migration(sql, "", subject, Class::Ignored)
            }
            _ => None,
        }
    }

    /// The stream has no TRUNCATE of a table that the sidecar has yet to publish.
    fn alter_rows(&mut self, table: &mut Table) -> Option<Migration> {
        let (name, fresh) = (&table.name, self.serial.next());
        if !table.partitioned {
            (table.known && self.rng.bool()).then(|| table.ranges = vec![fresh])?;
            return migration(format!("TRUNCATE {name}"), "truncate", Subject::Table, Class::Breaking);
        }
        if table.ranges.len() < 3 && self.rng.bool() {
            let partition = format!("attic.p{fresh}");
            table.ranges.push(fresh);
            // By polling, its first rows come before it is published, and a resync brings them.
            if self.rng.bool() && capture() != Capture::Polling {
                let sql = format!("CREATE TABLE {partition} PARTITION OF {name} {}", bounds(fresh));
                return migration(sql, "", Subject::Range(fresh), Class::Ignored);
            }
            let sql = format!(
                "CREATE TABLE {partition} (LIKE {name}); {} ALTER TABLE {name} ATTACH PARTITION {partition} {}",
                table.fill(self.rng, &partition, fresh),
                bounds(fresh)
            );
            table.known &= capture() != Capture::Polling;
            return migration(sql, "attach_partition", Subject::Range(fresh), Class::Compatible);
        }
        let range = (table.ranges.len() > 1).then(|| table.ranges.remove(0))?;
        let sql = match self.rng.u8(..3) {
            0 if table.known => format!("TRUNCATE attic.p{range}"),
            1 => format!("ALTER TABLE {name} DETACH PARTITION attic.p{range}"),
            _ => format!("DROP TABLE attic.p{range}"),
        };
        migration(sql, "truncate", Subject::Range(range), Class::Breaking)
    }

    fn alter_table(&mut self, table: &mut Table) -> Option<Migration> {
        let (name, fresh) = (table.name.clone(), self.serial.next());
        let breaking = |sql, kind| migration(sql, kind, Subject::Table, Class::Breaking);
        match self.rng.u8(..5) {
            0 => {
                let former = table.former_name.replace(name.clone()).filter(|_| self.rng.bool());
                table.name = former.unwrap_or_else(|| format!("t{}_{fresh}", table.id));
                breaking(format!("ALTER TABLE {name} RENAME TO {}", table.name), "rename_table")
            }
            _ if table.partitioned => None,
            1 | 2 => {
                let key = [Some("id"), Some("id, k"), None][self.rng.usize(..2 + usize::from(self.may_lack_key))];
                (key != table.key).then_some(())?;
                let had = std::mem::replace(&mut table.key, key).is_some();
                let drop = format!(
                    "DO $$ BEGIN EXECUTE 'ALTER TABLE {name} DROP CONSTRAINT ' ||
                         (SELECT conname FROM pg_constraint WHERE conrelid = '{name}'::regclass AND contype = 'p'); END $$;"
                );
                let add = key.map(|key| format!("ALTER TABLE {name} ADD CONSTRAINT key{fresh} PRIMARY KEY ({key})"));
                breaking(had.then_some(drop).into_iter().chain(add).collect(), "change_key")
            }
            3 => {
                let old = table.key.map(|_| std::mem::replace(&mut table.ranges[0], fresh))?;
                let (ty, shift) = (table.columns[0].ty.sql(), i64::from(fresh - old) * RANGE);
                breaking(format!("ALTER TABLE {name} ALTER id TYPE {ty} USING id + {shift}"), "change_key")
            }
            _ => {
                table.known = false;
                let fill = table.fill(self.rng, &format!("attic.{name}"), table.ranges[0]);
                let key =
                    table.key.map(|key| format!(", CONSTRAINT key{fresh} PRIMARY KEY ({key})")).unwrap_or_default();
                let swap = format!("DROP TABLE {name}; ALTER TABLE attic.{name} SET SCHEMA public");
                breaking(format!("CREATE TABLE attic.{name} (LIKE public.{name}{key}); {fill} {swap}"), "replace_table")
            }
        }
    }
}
