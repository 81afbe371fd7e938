//! The dataset, and the tables in it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use datasync_schema::{Name, Target};
use datasync_sink::{Error, ErrorKind, Layout};
use futures_util::{StreamExt, TryStreamExt, stream};
use gcp_bigquery_client::model::dataset::Dataset;
use gcp_bigquery_client::table::ListOptions;
use reqwest::Method;
use serde_json::Value;

use crate::api::{AT_ONCE, Api, persist};
use crate::error::{Cause, Failure, checked};
use crate::table::{Resource, Table};

/// Turns an error of that cause into `None`.
pub fn unless<T>(cause: Cause, result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match result {
        Err(failure) if failure.cause == cause => Ok(None),
        result => result.map(Some),
    }
}

impl Api {
    pub async fn locate_or_create(&mut self) -> Result<(), Error> {
        let project = self.project();
        let dataset = self.dataset();
        let wanted = self.dialect.0.location.as_deref();
        let get = || persist(|| self.client.dataset().get(project, dataset));
        let reading = || self.could_not(format!("read dataset {dataset}"));
        let found = match unless(Cause::NotFound, get().await).map_err(reading())? {
            Some(found) => found,
            None => {
                let mut new = Dataset::new(project, dataset);
                new.location = wanted.map(str::to_owned);
                let created = persist(|| self.client.dataset().create(new.clone())).await;
                unless(Cause::Duplicate, created).map_err(|failure| {
                    let message = format!(
                        "dataset {dataset} doesn't exist, and could not be created: {}. Create it, \
                         or grant the sidecar's account roles/bigquery.user on project {project}",
                        failure.message.trim_end_matches('.')
                    );
                    Error::new(ErrorKind::Unavailable, message)
                })?;
                get().await.map_err(reading())?
            }
        };
        if let Some((actual, wanted)) = found.location.as_deref().zip(wanted)
            && !actual.eq_ignore_ascii_case(wanted)
        {
            let message = format!("dataset {dataset} is in {actual}, and the sink's address says location={wanted}");
            return Err(Error::new(ErrorKind::Refused, message));
        }
        self.location = found.location;
        Ok(())
    }

    /// A dataset that doesn't exist has none.
    pub async fn table_names(&self) -> Result<Vec<String>, Error> {
        let mut names = Vec::new();
        let mut token = None::<String>;
        loop {
            let page = persist(|| async {
                let options = ListOptions::default().max_results(1000);
                let options = token.iter().cloned().fold(options, ListOptions::page_token);
                let page = self.client.table().list(self.project(), self.dataset(), options).await?;
                // An empty reply mustn't pass for an empty dataset.
                page.kind.is_some().then_some(page).ok_or(Failure::new(Cause::Passing, "the reply is empty"))
            });
            let page = unless(Cause::NotFound, page.await).map_err(self.could_not("list the target's tables"))?;
            let Some(page) = page else { return Ok(Vec::new()) };
            names.extend(page.tables.into_iter().flatten().map(|table| table.table_reference.table_id));
            token = page.next_page_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(names);
            }
        }
    }

    pub async fn table(&self, name: &str) -> Result<Option<Table>, Error> {
        let path = ["bigquery", "v2", "projects", self.project(), "datasets", self.dataset(), "tables", name];
        let found = persist(|| async {
            let reply = self.request(Method::GET, &path).await?.send().await?;
            Ok::<Resource, Failure>(checked(reply).await?.json().await?)
        });
        let found = unless(Cause::NotFound, found.await);
        Ok(found.map_err(self.could_not(format_args!("describe target table {name}")))?.map(Table::from))
    }

    /// What limits or grants the reading of a table, or of one of its columns, and which a new one would lack.
    pub async fn own_access(&self, table: &str, column: Option<&str>) -> Result<Option<&'static str>, Error> {
        let Some(found) = self.table(table).await? else { return Ok(None) };
        if found.tagged.iter().any(|tagged| column.is_none_or(|column| column.eq_ignore_ascii_case(tagged))) {
            return Ok(Some("policy tags"));
        } else if column.is_some() {
            return Ok(None);
        }
        let ask = async |method: Method, rest: &[&str]| {
            let path =
                [&["bigquery", "v2", "projects", self.project(), "datasets", self.dataset(), "tables"], rest].concat();
            let reply = persist(|| async {
                let request = self.request(method.clone(), &path).await?;
                let request = if method == Method::POST { request.json(&serde_json::json!({})) } else { request };
                Ok::<Value, Failure>(checked(request.send().await?).await?.json().await?)
            });
            reply.await.map_err(self.could_not(format!("read who may read target table {table}")))
        };
        if !ask(Method::GET, &[table, "rowAccessPolicies"]).await?["rowAccessPolicies"][0].is_null() {
            return Ok(Some("row access policies"));
        }
        let policy = ask(Method::POST, &[&format!("{table}:getIamPolicy")]).await?;
        Ok((!policy["bindings"][0].is_null()).then_some("grants"))
    }

    pub async fn tables(&self, names: Vec<String>) -> Result<Vec<Option<Table>>, Error> {
        stream::iter(names).map(|name| async move { self.table(&name).await }).buffered(AT_ONCE).try_collect().await
    }

    /// The tables of these layouts as they are now. BigQuery would round a value into a column that has been altered.
    pub async fn unchanged(&self, layouts: &[&Layout]) -> Result<Vec<Table>, Error> {
        let tables = self.tables(layouts.iter().map(|layout| layout.table.name.name.clone()).collect()).await?;
        let check = |(layout, table): (&&Layout, Option<Table>)| {
            let name = &layout.table.name;
            let changed = || Error::new(ErrorKind::Altered, format!("target table {name} has been altered or dropped"));
            let table = table.ok_or_else(changed)?;
            let is_same = |column: &datasync_schema::TargetColumn| {
                table.shape.column(&column.name).is_some_and(|now| now.ty == column.ty)
            };
            layout.indexes().all(|index| is_same(layout.target(index))).then_some(table).ok_or_else(changed)
        };
        layouts.iter().zip(tables).map(check).collect()
    }

    pub async fn describe(&self, names: &[&Name]) -> Result<Target, Error> {
        let families: HashSet<Name> = names.iter().map(|name| name.family()).collect();
        let mut spellings = self.spellings(names).await?;
        spellings.retain(|name, _| families.contains(&name.family()));
        let tables = self.tables(spellings.into_values().collect()).await?.into_iter().flatten();
        let tables = tables.map(|table| (table.shape.name.clone(), Arc::new(table.shape))).collect();
        Ok(Target { tables, ..Target::default() })
    }

    /// How each table is spelled. Of several that differ only in letter case, it is the one that `names` spell.
    pub async fn spellings(&self, names: &[&Name]) -> Result<BTreeMap<Name, String>, Error> {
        let exact: HashSet<&str> = names.iter().map(|name| name.name.as_str()).collect();
        let mut tables = self.table_names().await?;
        tables.sort_by(|one, other| (exact.contains(&**one), one).cmp(&(exact.contains(&**other), other)));
        Ok(tables.into_iter().map(|table| (Name::flat(&table), table)).collect())
    }

    pub async fn drop_table(&self, name: &str) -> Result<(), Error> {
        let dropped = persist(|| self.client.table().delete(self.project(), self.dataset(), name)).await;
        unless(Cause::NotFound, dropped).map(drop).map_err(self.could_not(format_args!("drop table {name}")))
    }

    /// Lifts a table's expiry, which may be the dataset's default.
    pub async fn keep_for_good(&self, name: &str) -> Result<(), Error> {
        let sql = format!("ALTER TABLE {} SET OPTIONS (expiration_timestamp = NULL)", self.dialect.table(name));
        self.execute(&sql, &[]).await.map(drop).map_err(self.could_not(format_args!("lift the expiry of table {name}")))
    }
}
