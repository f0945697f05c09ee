use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tolka::{Catalog, Options};
use tolka_server::{Server, Settings};

use crate::input::EncodingArgument;
use crate::print_message;
use crate::runtime::{RuntimeArguments, create_range_parser};

/// The environment variable for the API key, which keeps the key out of the process list.
const API_KEY_VARIABLE: &str = "TOLKA_API_KEY";
const MB: usize = 1_000_000;

/// Serve models to the clients of LibreTranslate, OpenAI's embeddings and Marian, and to a browser.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tolka serve -m google-t5/t5-small -m sentence-transformers/all-MiniLM-L6-v2")]
pub struct ServeCommand {
    /// A model or a directory of models; may be repeated. en:de=MODEL sets the language pair of a model that declares
    /// none
    #[arg(short, long, required = true)]
    model: Vec<String>,
    /// The default source language of requests, or auto
    #[arg(long, value_name = "LANGUAGE")]
    from: Option<String>,
    /// The default target language of requests
    #[arg(long, value_name = "LANGUAGE")]
    to: Option<String>,
    /// The beam size; 1 is greedy search [default: each model's own]
    #[arg(long, value_name = "N", value_parser = create_range_parser(tolka::MAX_BEAM))]
    beam: Option<usize>,
    /// Pass each line to the model unchanged
    #[arg(long, conflicts_with_all = ["glossary", "protect"])]
    raw: bool,
    /// Force terms in every request: each line has a source and a target term, separated by a tab or a comma
    #[arg(long, value_name = "FILE")]
    glossary: Option<PathBuf>,
    #[command(flatten)]
    encoding: EncodingArgument,
    /// Copy matches of this regular expression to the output, like URLs and placeholders; may be repeated
    #[arg(long, value_name = "PATTERN")]
    protect: Vec<String>,
    /// The memory budget for loaded models
    #[arg(long, value_name = "MB", default_value_t = 4000, value_parser = create_range_parser(usize::MAX / MB))]
    memory: usize,
    #[command(flatten)]
    listener: ListenerArguments,
    #[command(flatten)]
    runtime: RuntimeArguments,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Access and limits")]
pub struct ListenerArguments {
    /// The address to listen on; 0.0.0.0 accepts connections from other machines
    #[arg(long, default_value_t = Settings::default().host)]
    pub host: String,
    /// The port to listen on; 0 selects a free port
    #[arg(long, default_value_t = Settings::default().port)]
    pub port: u16,
    /// The key that every route except /health requires [default: $TOLKA_API_KEY]
    #[arg(long, value_name = "KEY")]
    pub api_key: Option<String>,
    /// An allowed CORS origin, such as https://example.org, or * for all; may be repeated
    #[arg(long, value_name = "ORIGIN")]
    pub allow_origin: Vec<String>,
    /// An allowed domain name in the Host header, or * for all; may be repeated
    #[arg(long, value_name = "NAME")]
    pub allow_host: Vec<String>,
    /// The maximum size of a request body or WebSocket message [default: 4 MiB, and 32 MiB for /translate_file]
    #[arg(long, value_name = "BYTES")]
    pub max_body: Option<usize>,
    /// The queue capacity for waiting and running requests; a request uses one slot per 64 KiB
    #[arg(long, value_name = "N", default_value_t = Settings::default().max_queue)]
    pub max_queue: u32,
    /// The maximum number of open connections; others wait to be accepted
    #[arg(long, value_name = "N", default_value_t = Settings::default().max_connections)]
    pub max_connections: u32,
    /// The memory budget for connections, requests, unsent responses and translated files
    /// [default: 80 times --max-body, and at least 336]
    #[arg(long, value_name = "MB")]
    pub request_memory: Option<usize>,
    /// The timeout for receiving a request body, and again for computing its response
    #[arg(long, value_name = "SECONDS", default_value_t = Settings::default().timeout.as_secs_f32())]
    pub timeout: f32,
}

impl ServeCommand {
    pub fn run(self) -> Result<()> {
        let settings = self.listener.into_settings()?;
        // A catalog would report an invalid pattern only to its clients.
        for pattern in &self.protect {
            tolka_text::Regex::new(pattern)
                .with_context(|| format!("--protect: the pattern {pattern:?} is not valid"))?;
        }
        let options = Options {
            from: self.from,
            to: self.to,
            beam: self.beam,
            raw: self.raw,
            glossary: self
                .glossary
                .as_deref()
                .map(|path| self.encoding.read_glossary(path))
                .transpose()?
                .unwrap_or_default(),
            protect: self.protect,
            ..Options::default()
        };
        let catalog =
            self.runtime.configure(Catalog::builder(self.model)).memory(self.memory * MB).with(options).build()?;
        catalog.warnings().iter().for_each(|warning| print_message(format_args!("{warning}")));
        if catalog.ignores_target_language()
            && let Some(model) = catalog.models().iter().find(|model| model.translates)
        {
            let name = model.name;
            print_message(format_args!(
                "{name} declares no languages, so it accepts any target; give it as FROM:TO={name}"
            ));
        }
        bind_server(settings)?.serve(catalog);
        Ok(())
    }
}

impl ListenerArguments {
    pub fn into_settings(self) -> Result<Settings> {
        let Self {
            host,
            port,
            api_key,
            allow_origin: origins,
            allow_host: hosts,
            max_body,
            max_queue,
            max_connections,
            request_memory,
            timeout,
        } = self;
        let api_key = api_key.or_else(|| Some(std::env::var_os(API_KEY_VARIABLE)?.to_string_lossy().into()));
        // A key that was read from a file may end in a line break, which no header can hold.
        let api_key = api_key.map(|key| key.trim().to_owned());
        // An unset variable in a script must not disable authentication.
        ensure!(api_key.as_deref().is_none_or(|key| !key.is_empty()), "the API key is empty");
        for origin in &origins {
            let has_no_path = |(_, authority): (_, &str)| !authority.trim_end_matches('/').contains('/');
            let is_origin = ["*", "null"].contains(&&**origin) || origin.split_once("://").is_some_and(has_no_path);
            ensure!(is_origin, "--allow-origin: {origin:?} is not a scheme and a host, such as https://example.org");
        }
        for name in &hosts {
            let is_name = !name.contains([':', ',']) && (name == "*" || !name.contains('*'));
            ensure!(is_name, "--allow-host: {name:?} is not one name without a scheme or port, such as mt.example.org");
        }
        ensure!(max_body != Some(0) && max_queue > 0, "--max-body and --max-queue must be above 0");
        ensure!(max_connections > 0, "--max-connections must be above 0");
        ensure!(request_memory != Some(0), "--request-memory must be above 0");
        let request_memory = request_memory.map(|megabytes| megabytes.saturating_mul(MB));
        ensure!(timeout > 0.0 && timeout <= 86_400.0, "--timeout must be above 0 and at most a day");
        let (timeout, log) = (
            Duration::from_millis((timeout * 1e3).ceil() as u64),
            Arc::new(|line: &str| print_message(format_args!("{line}"))),
        );
        Ok(Settings {
            host,
            port,
            api_key,
            allowed_origins: origins,
            allowed_hosts: hosts,
            max_body: max_body.unwrap_or(Settings::default().max_body),
            max_upload: max_body.unwrap_or(Settings::default().max_upload),
            max_queue,
            max_connections,
            request_memory,
            timeout,
            log,
        })
    }
}

/// Binds the listening socket and logs its address.
pub fn bind_server(settings: Settings) -> Result<Server> {
    let (bind_address, has_key) = (format!("{}:{}", settings.host, settings.port), settings.api_key.is_some());
    let server = Server::bind(settings).with_context(|| format!("cannot listen on {bind_address}"))?;
    crate::allocator::return_large_blocks_eagerly();
    let address = server.local_address()?;
    if !address.ip().is_loopback() && !has_key {
        print_message(format_args!("the server accepts unauthenticated remote clients; --api-key restricts access"));
    }
    print_message(format_args!("listening on http://{address}"));
    Ok(server)
}
