//! Times one job through the public API, for the benchmarks: `cargo run --release --example timed job.json`.
//!
//! ```json
//! {"usage": "translate", "model": "google-t5/t5-small", "options": {"to": "de"}, "calls": [["The house is small."]]}
//! ```

use std::error::Error;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, fs, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tolka::formats::read_npy;
use tolka::graph::Runner;
use tolka::models::Table;
use tolka::train::Event;
use tolka::{Builder, Classifier, Embedder, Generator, OnToken, Options, Precision, Scorer};
use tolka::{Trainer, Translation, Translator};

/// The minimum duration and the minimum number of runs for which a graph is timed.
const MIN_DURATION_AND_RUNS: (Duration, usize) = (Duration::from_millis(500), 3);

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Job {
    usage: String,
    model: String,
    precision: Option<Precision>,
    ensemble: Vec<String>,
    model_options: Table,
    /// The fields of the options type for `usage`.
    options: Table,
    on_token: bool,
    /// The texts of the untimed warm-up call.
    warm_up: Vec<String>,
    /// The texts of each timed call.
    calls: Vec<Vec<String>>,
    /// A graph's inputs, each with its `.npy` file.
    inputs: Vec<(String, PathBuf)>,
    /// The training corpus and the output directory.
    corpus: PathBuf,
    output: PathBuf,
}

#[derive(Default, Serialize)]
struct Timing {
    seconds: f64,
    tokens: Option<usize>,
    texts: Vec<String>,
}

fn main() -> Result<()> {
    let file = env::args_os().nth(1).ok_or("usage: timed JOB.json")?;
    let job: Job = serde_json::from_slice(&fs::read(file)?)?;
    let timing = match job.usage.as_str() {
        "translate" => {
            let translator =
                job.configure(Translator::builder(&job.model)).with(job.parse_search_options()?).build()?;
            attach_translations(job.time_calls(|texts| translator.translate(texts))?)
        }
        "generate" => {
            let generator = job.configure(Generator::builder(&job.model)).with(job.parse_search_options()?).build()?;
            attach_translations(job.time_calls(|prompts| generator.generate(prompts))?)
        }
        "score" => {
            let scorer = job.configure(Scorer::builder(&job.model)).with(job.parse_options()?).build()?;
            job.time_calls(|lines| scorer.score(lines))?.0
        }
        "embed" => {
            let embedder = job.configure(Embedder::builder(&job.model)).with(job.parse_options()?).build()?;
            job.time_calls(|texts| embedder.embed(texts))?.0
        }
        "classify" => {
            let classifier = job.configure(Classifier::builder(&job.model)).with(job.parse_options()?).build()?;
            job.time_calls(|lines| classifier.stream_pairs('\t').over(lines).collect())?.0
        }
        "run" => job.time_graph()?,
        "train" => job.time_training()?,
        other => return Err(format!("{other:?} is not a usage").into()),
    };
    Ok(serde_json::to_writer(io::stdout().lock(), &timing)?)
}

impl Job {
    fn configure<S: Default>(&self, builder: Builder<S>) -> Builder<S> {
        builder.precision(self.precision).ensemble(&self.ensemble).options(self.model_options.clone())
    }

    fn parse_options<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(serde_json::from_value(self.options.clone().into())?)
    }

    fn parse_search_options(&self) -> Result<Options> {
        let on_token = self.on_token.then(|| OnToken::new(|_| ControlFlow::Continue(())));
        Ok(Options { on_token, ..self.parse_options()? })
    }

    fn time_calls<T>(&self, call: impl Fn(&[String]) -> tolka::Result<Vec<T>>) -> Result<(Timing, Vec<T>)> {
        call(&self.warm_up)?;
        let (start, mut results) = (Instant::now(), Vec::new());
        for texts in &self.calls {
            results.extend(call(texts)?);
        }
        Ok((Timing { seconds: start.elapsed().as_secs_f64(), ..Timing::default() }, results))
    }

    /// Measures the median time of warm runs. Without inputs, the graph is only compiled.
    fn time_graph(&self) -> Result<Timing> {
        let runner = self.configure(Runner::builder(&self.model)).build()?;
        if self.inputs.is_empty() {
            return Ok(Timing::default());
        }
        let inputs = self.inputs.iter().map(|(name, file)| Ok((name, read_npy(file)?)));
        let mut bindings = runner.bind(inputs.collect::<Result<Vec<_>>>()?)?;
        runner.run(&mut bindings)?;
        let mut times = Vec::new();
        let end = Instant::now() + MIN_DURATION_AND_RUNS.0;
        while Instant::now() < end || times.len() < MIN_DURATION_AND_RUNS.1 {
            let start = Instant::now();
            runner.run(&mut bindings)?;
            times.push(start.elapsed().as_secs_f64());
        }
        times.sort_by(f64::total_cmp);
        Ok(Timing { seconds: times[times.len() / 2], ..Timing::default() })
    }

    /// Takes the timing from the last training report, which excludes startup.
    fn time_training(&self) -> Result<Timing> {
        let (sender, reports) = mpsc::channel();
        let builder = self.configure(Trainer::builder(&self.output)).files([&self.corpus]).observer(move |event| {
            if let Event::Report(report) = event {
                sender.send((report.seconds, report.speed)).expect("the receiver outlives the training");
            }
        });
        builder.build()?.train()?;
        let (seconds, speed) = reports.try_iter().last().ok_or("the training made no report")?;
        Ok(Timing { seconds, tokens: Some((seconds * speed).round() as usize), texts: Vec::new() })
    }
}

fn attach_translations((timing, translations): (Timing, Vec<Translation>)) -> Timing {
    let tokens = Some(translations.iter().map(|translation| translation.tokens).sum());
    Timing { tokens, texts: translations.into_iter().map(|translation| translation.text).collect(), ..timing }
}
