//! The benchmark's peer: a plain loop of 1,000-row commits to an emulator, through Google's library.
//!
//! It takes the emulator's address, a table and its columns, reads tab-separated rows, and prints the loop's seconds.

use std::error::Error;
use std::time::Instant;

use datasync_schema::address::{Address, Database};
use google_cloud_auth::credentials::anonymous;
use google_cloud_spanner::client::Spanner;
use google_cloud_spanner::mutation::Mutation;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [address, table, columns @ ..] = &arguments[..] else { return Err("usage: ADDRESS TABLE COLUMN...".into()) };
    let Some(Ok(Address::Spanner(Database { path, emulator: Some((emulator, _)) }))) = Address::parse(address) else {
        return Err("the address is not an emulator's".into());
    };
    let spanner = Spanner::builder().with_endpoint(format!("http://{emulator}"));
    let spanner = spanner.with_credentials(anonymous::Builder::new().build()).build().await?;
    let client = spanner.database_client(path).build().await?;
    let rows = std::io::stdin().lines().collect::<Result<Vec<_>, _>>()?;

    let mutation = |row: &String| {
        let empty = Mutation::new_insert_or_update_builder(table);
        let cells = columns.iter().zip(row.split('\t'));
        cells.fold(empty, |mutation, (column, value)| mutation.set(column).to(value.to_owned())).build()
    };
    let began = Instant::now();
    for rows in rows.chunks(1000) {
        client.write_only_transaction().build().write(rows.iter().map(mutation).collect::<Vec<_>>()).await?;
    }
    println!("{}", began.elapsed().as_secs_f64());
    Ok(())
}
