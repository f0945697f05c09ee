use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::Map;
use tolka::graph::Bindings;
use tolka::inspect::{Compilation, Inspection, dot};
use tolka_formats::Output;
use tolka_models::Usage;

use crate::run::ArrayArguments;
use crate::runtime::RuntimeArguments;

/// Show a model's structure, compilation passes, memory plan or profile.
///
/// By default: its inputs, outputs and size, and the precision of its layers.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tolka inspect google-t5/t5-small --profile\n  \
    tolka inspect google-t5/t5-small --dot | dot -Tsvg > t5.svg")]
pub struct InspectCommand {
    /// A Hugging Face name, a directory, a Marian model, an ONNX file, a bundle or a graph in text format
    model: String,
    /// The usage whose graph is shown: translation, scoring, classification, embedding, similarity, or raw, as in
    /// `tolka run` [default: inferred from the model, or raw with --input]
    #[arg(long)]
    usage: Option<Usage>,
    /// Print the graph as text
    #[arg(long, group = "listing")]
    graph: bool,
    /// Print the graph for Graphviz, with repeated layers collapsed
    #[arg(long, group = "listing")]
    dot: bool,
    /// Print the graph before the first pass, and after each
    #[arg(long, group = "listing", conflicts_with = "compiled")]
    passes: bool,
    /// With --graph or --dot, show the compiled graph
    #[arg(long, requires = "listing")]
    compiled: bool,
    /// List each parameter
    #[arg(long, conflicts_with = "listing")]
    parameters: bool,
    /// List each layer with its precision
    #[arg(long, conflicts_with = "listing")]
    layers: bool,
    /// Show the memory plan
    #[arg(long, conflicts_with = "listing")]
    memory: bool,
    /// Time each op, and show its throughput as a fraction of the machine's peak
    #[arg(long, conflicts_with = "listing")]
    profile: bool,
    #[command(flatten)]
    inputs: ArrayArguments,
    /// Without --input, the size of a dynamic dimension in the synthetic inputs of --memory and --profile
    #[arg(long = "size", value_name = "NAME=N", value_parser = parse_size_assignment, conflicts_with = "assignments")]
    sizes: Vec<(String, usize)>,
    /// Print one JSON object
    #[arg(long, conflicts_with = "listing")]
    json: bool,
    #[command(flatten)]
    runtime: RuntimeArguments,
}

fn parse_size_assignment(text: &str) -> Result<(String, usize), &'static str> {
    let parsed = text.rsplit_once('=').and_then(|(name, size)| Some((name.into(), size.parse().ok()?)));
    parsed.ok_or("expected NAME=N, where N is a non-negative integer")
}

impl InspectCommand {
    pub fn run(self) -> anyhow::Result<()> {
        Output::Stdout.check_inputs(self.inputs.list_possible_paths())?;
        let usage = self.usage.or((!self.inputs.is_empty()).then_some(Usage::Raw));
        let inspection = self.runtime.configure(Inspection::builder(&self.model)).usage(usage).build()?;
        if self.passes {
            return print_passes(&inspection);
        }
        if !(self.graph || self.dot) {
            return self.print_reports(&inspection);
        }
        let compilation = self.compiled.then(|| inspection.compile()).transpose()?;
        let graph = compilation.as_ref().map_or(inspection.graph(), |compilation| compilation.runner().graph());
        Ok(io::stdout().write_all((if self.dot { dot(graph) } else { graph.to_string() }).as_bytes())?)
    }

    fn print_reports(&self, inspection: &Inspection) -> anyhow::Result<()> {
        let mut reports = ReportWriter { json: self.json.then(Map::new), is_started: false };
        reports.add_report("summary", &inspection.summary(), false)?;
        if self.parameters {
            reports.add_report("parameters", &inspection.parameters(), false)?;
        }
        let compilation = inspection.compile()?;
        reports.add_report("precision", &compilation.layers(), self.layers)?;
        if self.memory {
            reports.add_report("memory", &compilation.memory(&mut self.create_bindings(&compilation)?)?, false)?;
        }
        if self.profile {
            reports.add_report("profile", &compilation.profile(&mut self.create_bindings(&compilation)?)?, false)?;
        }
        Ok(reports.json.map_or(Ok(()), |json| writeln!(io::stdout(), "{}", serde_json::Value::Object(json)))?)
    }

    fn create_bindings(&self, compilation: &Compilation) -> anyhow::Result<Bindings> {
        let runner = compilation.runner();
        Ok(match self.inputs.is_empty() {
            true => compilation.sample(&self.sizes.iter().cloned().collect())?,
            false => runner.bind(self.inputs.read_tensors(runner.inputs())?)?,
        })
    }
}

/// Prints each text report immediately, since compilation may be slow or fail. JSON reports are collected in `json`.
struct ReportWriter {
    json: Option<Map<String, serde_json::Value>>,
    is_started: bool,
}

impl ReportWriter {
    fn add_report(&mut self, key: &str, report: &(impl Display + Serialize), is_verbose: bool) -> anyhow::Result<()> {
        let separator = if std::mem::replace(&mut self.is_started, true) { "\n" } else { "" };
        match &mut self.json {
            Some(json) => drop(json.insert(key.into(), serde_json::to_value(report)?)),
            None if is_verbose => write!(io::stdout(), "{separator}{report:#}")?,
            None => write!(io::stdout(), "{separator}{report}")?,
        }
        Ok(())
    }
}

fn print_passes(inspection: &Inspection) -> anyhow::Result<()> {
    let (mut listing, mut previous_text) = (String::new(), String::new());
    inspection.passes(|pass, graph| {
        let (text, node_count) = (graph.to_string(), graph.nodes().len());
        listing += &if text == previous_text {
            format!("// {pass}: no change\n")
        } else {
            format!("// {pass}: {node_count} nodes\n{text}")
        };
        previous_text = text;
    })?;
    Ok(io::stdout().write_all(listing.as_bytes())?)
}
