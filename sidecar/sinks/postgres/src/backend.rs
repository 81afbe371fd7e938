//! The parts that writing to the target takes. `write`, `load` and `commit` each use them together.

use datasync_conninfo::Conninfo;
use datasync_sink::Error;

use crate::checkpoint::CheckpointRow;
use crate::guard::Guards;
use crate::prepared::Prepared;
use crate::target::Target;

pub struct Backend {
    pub target: Target,
    pub checkpoint: CheckpointRow,
    pub guards: Guards,
    pub prepared: Prepared,
}

impl Backend {
    pub async fn connect(conninfo: &Conninfo) -> Result<Self, Error> {
        let target = Target::connect(conninfo).await?;
        Ok(Self {
            target,
            checkpoint: CheckpointRow::default(),
            guards: Guards::default(),
            prepared: Prepared::default(),
        })
    }
}
