//! `marian vocab`.

use anyhow::{Context, Result};
use tolka_text::WordCounts;

use super::config::Config;
use super::streams::{self, LineInput};

pub fn run(config: &Config) -> Result<()> {
    let (mut input, mut counts, max_size) =
        (LineInput::open(config, "stdin")?, WordCounts::default(), config.parse_value("max-size")?);
    for line_number in 1_u64.. {
        let Some(line) = input.read_line().with_context(|| format!("line {line_number}"))? else { break };
        counts.add_line(&line);
    }
    streams::write_output("stdout", |out| Ok(out.write_all(counts.to_yaml(max_size).as_bytes())?))
}
