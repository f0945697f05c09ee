use std::io::{self, Write};

use anyhow::Context;
use tolka::PlanCache;

/// List or clear the compiled models.
///
/// TOLKA_CACHE sets the cache directory, and TOLKA_CACHE_MB its maximum size (10000 by default).
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tolka cache clear")]
pub struct CacheCommand {
    /// The cache operation
    #[arg(default_value = "list")]
    action: CacheAction,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum CacheAction {
    /// Show each compiled model, most recently used first
    List,
    /// Remove all compiled models; downloads are kept
    Clear,
}

impl CacheCommand {
    pub fn run(self) -> anyhow::Result<()> {
        let cache = PlanCache::from_env()?.context("there is no home directory; set TOLKA_CACHE")?;
        let (entries, state) = match self.action {
            CacheAction::List => (cache.list_entries()?, "in"),
            CacheAction::Clear => (cache.clear()?, "removed from"),
        };
        let (mut out, megabytes) = (io::stdout().lock(), |bytes: u64| bytes as f64 / 1e6);
        for entry in &entries {
            let description = entry.description.as_deref().unwrap_or("(corrupt or incomplete)");
            writeln!(out, "{:8.1} MB  {description}", megabytes(entry.bytes))?;
        }
        let total = megabytes(entries.iter().map(|entry| entry.bytes).sum());
        Ok(writeln!(out, "{total:8.1} MB  {state} {}", cache.directory().display())?)
    }
}
