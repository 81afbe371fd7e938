//! The parts that writing to the target takes. `write`, `load` and `commit` each use them together.

use datasync_sink::{Access, Error};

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
    pub async fn connect(access: Access<'_>) -> Result<Self, Error> {
        let target = Target::connect(access).await?;
        Ok(Self {
            target,
            checkpoint: CheckpointRow::default(),
            guards: Guards::default(),
            prepared: Prepared::default(),
        })
    }
}
