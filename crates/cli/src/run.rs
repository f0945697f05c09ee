use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context;
use tolka::graph::{Bindings, Placeholder, Runner, Tensor};
use tolka_formats::{Output, OutputKind, has_extension, read_npy, write_npy};

use crate::output::OverwritePolicy;
use crate::runtime::RuntimeArguments;

/// `--time` repeats the run until it has reached both of these minimums.
const MIN_TIMING_DURATION: Duration = Duration::from_secs(1);
const MIN_TIMING_RUNS: usize = 5;

/// Run a graph on NumPy arrays.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tolka run model.onnx --input ids=ids.npy --input mask=mask.npy --output-dir out")]
pub struct RunCommand {
    /// An ONNX file, a bundle, a graph in text format, or any other model, whose raw graph is run
    model: String,
    #[command(flatten)]
    inputs: ArrayArguments,
    /// The directory to which the outputs are written in order, as 0.npy, 1.npy and so on
    #[arg(long, value_name = "DIR", required_unless_present = "time")]
    output_dir: Option<PathBuf>,
    #[command(flatten)]
    overwrite: OverwritePolicy,
    /// Print the median time of warm runs, as {"seconds": ...}
    #[arg(long)]
    time: bool,
    #[command(flatten)]
    runtime: RuntimeArguments,
}

/// The files that hold a graph's inputs.
#[derive(clap::Args)]
pub struct ArrayArguments {
    /// The array for one of the graph's inputs; `tolka inspect --usage raw` lists them
    #[arg(long = "input", value_name = "NAME=FILE.npy", value_parser = parse_assignment, allow_hyphen_values = true)]
    assignments: Vec<String>,
}

fn parse_assignment(text: &str) -> Result<String, &'static str> {
    if text.contains('=') { Ok(text.into()) } else { Err("expected NAME=FILE.npy") }
}

impl ArrayArguments {
    pub fn is_empty(&self) -> bool {
        self.assignments.is_empty()
    }

    /// Each text that follows an `=`, since only the graph's input names determine which of them are the paths.
    pub fn list_possible_paths(&self) -> impl Iterator<Item = &str> {
        self.assignments.iter().flat_map(|text| text.match_indices('=').map(|(index, _)| &text[index + 1..]))
    }

    pub fn read_tensors<'a>(
        &self,
        inputs: impl Iterator<Item = &'a Placeholder> + Clone,
    ) -> anyhow::Result<Vec<(&str, Tensor)>> {
        let read_tensor = |assignment| {
            let (name, file) = split_assignment(assignment, |name| inputs.clone().any(|input| input.name == name));
            Ok((name, read_npy(file.as_ref()).with_context(|| format!("input {name:?}"))?))
        };
        self.assignments.iter().map(String::as_str).map(read_tensor).collect()
    }
}

/// Splits `assignment` into a name and a path. Both may contain `=`, so the longest name that `is_known` is used.
fn split_assignment(assignment: &str, is_known: impl Fn(&str) -> bool) -> (&str, &str) {
    let mut splits = assignment.rmatch_indices('=').map(|(index, _)| (&assignment[..index], &assignment[index + 1..]));
    splits.find(|(name, _)| is_known(name)).or(assignment.split_once('=')).expect("parsing found an `=`")
}

impl RunCommand {
    pub fn run(self) -> anyhow::Result<()> {
        Output::Stdout.check_inputs(self.inputs.list_possible_paths())?;
        let existing_outputs = self.output_dir.iter().flat_map(|directory| list_numbered_arrays(directory));
        let runner = self.runtime.configure(Runner::builder(&self.model)).protect_from(existing_outputs).build()?;
        if let Some(directory) = &self.output_dir {
            for path in (0..runner.outputs().len()).map(|index| get_output_path(directory, index)) {
                self.overwrite.check_output(&path, OutputKind::Npy, self.inputs.list_possible_paths())?;
            }
        }
        let mut bindings = runner.bind(self.inputs.read_tensors(runner.inputs())?)?;
        runner.run(&mut bindings)?;
        if let Some(directory) = &self.output_dir {
            write_outputs(&runner, &bindings, directory)?;
        }
        if self.time {
            let seconds = measure_median_time(&runner, &mut bindings)?.as_secs_f64();
            writeln!(io::stdout(), "{{\"seconds\": {seconds}}}")?;
        }
        Ok(())
    }
}

fn get_output_path(directory: &Path, index: usize) -> PathBuf {
    directory.join(format!("{index}.npy"))
}

/// The files in `directory` that a run may replace. The output count is unknown until the model is open.
fn list_numbered_arrays(directory: &Path) -> Vec<Output> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_numbered =
        |path: &Path| path.file_stem().is_some_and(|stem| stem.to_string_lossy().parse::<usize>().is_ok());
    paths.filter(|path| has_extension(path, &["npy"]) && is_numbered(path)).map(Output::File).collect()
}

fn write_outputs(runner: &Runner, bindings: &Bindings, directory: &Path) -> anyhow::Result<()> {
    fs::create_dir_all(directory).with_context(|| directory.display().to_string())?;
    for (index, output) in runner.outputs().enumerate() {
        write_npy(&get_output_path(directory, index), bindings.get(output).expect("a run binds every output"))?;
    }
    Ok(())
}

fn measure_median_time(runner: &Runner, bindings: &mut Bindings) -> tolka::Result<Duration> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while start.elapsed() < MIN_TIMING_DURATION || times.len() < MIN_TIMING_RUNS {
        let run_start = Instant::now();
        runner.run(bindings)?;
        times.push(run_start.elapsed());
    }
    times.sort_unstable();
    Ok(times[times.len() / 2])
}
