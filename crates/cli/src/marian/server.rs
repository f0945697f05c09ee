//! `marian server`.

use std::fmt::Display;
use std::str::FromStr;

use anyhow::Result;
use tolka_server::Settings;

use super::config::Config;
use super::decode::{self, TranslationPrinter};
use crate::serve::{ListenerArguments, bind_server};

pub fn run(config: &Config) -> Result<()> {
    let defaults = Settings::default();
    let listener_arguments = ListenerArguments {
        host: parse_optional(config, "host")?.unwrap_or(defaults.host),
        port: config.parse_value("port")?,
        api_key: parse_optional(config, "api-key")?,
        allow_origin: config.get_list("allow-origin"),
        allow_host: config.get_list("allow-host"),
        max_body: parse_optional(config, "max-body")?,
        max_queue: parse_optional(config, "max-queue")?.unwrap_or(defaults.max_queue),
        max_connections: parse_optional(config, "max-connections")?.unwrap_or(defaults.max_connections),
        request_memory: parse_optional(config, "request-memory")?,
        timeout: parse_optional(config, "timeout")?.unwrap_or(defaults.timeout.as_secs_f32()),
    };
    let (settings, printer, translator) =
        (listener_arguments.into_settings()?, TranslationPrinter::new(config)?, decode::build_translator(config)?);
    bind_server(settings)?.serve_marian(translator, move |reply, translation, index| {
        printer.print_translation(reply, translation, index)
    });
    Ok(())
}

fn parse_optional<T: FromStr<Err: Display>>(config: &Config, name: &str) -> Result<Option<T>> {
    config.is_specified(name).then(|| config.parse_value(name)).transpose()
}
