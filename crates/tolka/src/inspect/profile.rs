//! Profiles the time of each op in a run.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use serde::Serialize;
use tolka_graph::ops::Precision;
use tolka_graph::{DType, Graph, Type};
use tolka_runtime::Bindings;

use super::{Compilation, collect_all_nodes, get_bodies, op_count, table};
use crate::Result;
use crate::graph::Runner;

/// The minimum duration and the minimum number of runs for which a graph is timed.
const MIN_DURATION_AND_RUNS: (Duration, usize) = (Duration::from_millis(300), 3);
const MAX_RUNS: usize = 1000;
/// The rows, inputs and outputs of the matmul that measures peak throughput: large enough to amortize edge tiles, yet
/// in cache.
const PEAK_SHAPE: [usize; 3] = [384, 768, 768];

/// The median time of each kind of op in warm runs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Profile {
    /// The sum over the ops.
    pub seconds: f64,
    /// Slowest first. An op with a body includes the body's time.
    pub ops: Vec<OpTime>,
    /// The operations per second that the same threads reach on one large matmul, in each precision that was used.
    pub peaks: BTreeMap<Precision, f64>,
}

/// All the nodes of one op and precision.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OpTime {
    /// The op's name.
    pub op: &'static str,
    /// The precision of its matmuls, if it has any.
    pub precision: Option<Precision>,
    /// The number of nodes.
    pub nodes: usize,
    /// Their time in one run.
    pub seconds: f64,
    /// The number of multiplications and additions in their matmuls.
    pub operations: f64,
    /// Their throughput as a fraction of the peak for their precision.
    pub share_of_peak: Option<f64>,
}

impl Compilation {
    /// Times each op on the bound inputs.
    pub fn profile(&self, bindings: &mut Bindings) -> Result<Profile> {
        let (graph, times) = (self.runner.graph(), measure_node_times(&self.runner, bindings)?);
        let mut groups = BTreeMap::new();
        for (node, times) in graph.nodes().iter().zip(times) {
            let Some(op) = node.application().map(|application| application.op.name()) else { continue };
            let operations = op_count::count_operations(graph, node, &bindings.extents);
            let inner = get_bodies(node)
                .iter()
                .flat_map(collect_all_nodes)
                .filter_map(|(_, node)| op_count::get_precision(node));
            let precision = operations.map(|_| op_count::get_precision(node).or(inner.min()).unwrap_or_default());
            let empty = OpTime { op, precision, nodes: 0, seconds: 0.0, operations: 0.0, share_of_peak: None };
            let group = groups.entry((op, precision)).or_insert(empty);
            group.nodes += 1;
            group.seconds += times[times.len() / 2].as_secs_f64();
            group.operations += operations.unwrap_or(0.0);
        }
        let (mut ops, mut peaks) = (groups.into_values().collect::<Vec<_>>(), BTreeMap::new());
        for op in &mut ops {
            let Some(precision) = op.precision else { continue };
            let peak = peaks.get(&precision).copied().map_or_else(|| self.measure_peak(precision), Ok)?;
            peaks.insert(precision, peak);
            op.share_of_peak = Some(op.operations / op.seconds / peak);
        }
        ops.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        Ok(Profile { seconds: ops.iter().fold(0.0, |sum, op| sum + op.seconds), ops, peaks })
    }

    fn measure_peak(&self, precision: Precision) -> Result<f64> {
        let ([rows, inputs, outputs], mut graph) = (PEAK_SHAPE, Graph::new());
        let x = graph.input("x", Type::new(DType::F32, [rows, inputs]))?;
        let weights = graph.constant("", super::sample::generate_floats([inputs, outputs].into()));
        let result = graph.matmul(x, weights)?;
        graph.output("y", result)?;
        let runner = Runner::load(&*self.backend, self.backend.lower(&graph, &precision.into())?, self.limits)?;
        let x = super::sample::generate_floats([rows, inputs].into());
        let best: Duration =
            measure_node_times(&runner, &mut runner.bind([("x", x)])?)?.iter().map(|times| times[0]).sum();
        Ok(2.0 * (rows * inputs * outputs) as f64 / best.as_secs_f64())
    }
}

/// For each node, its times in warm runs, shortest first.
fn measure_node_times(runner: &Runner, bindings: &mut Bindings) -> Result<Vec<Vec<Duration>>> {
    runner.run(bindings)?;
    let (start, mut times) = (Instant::now(), vec![Vec::new(); runner.graph().nodes().len()]);
    for _ in (0..MAX_RUNS).take_while(|&run| run < MIN_DURATION_AND_RUNS.1 || start.elapsed() < MIN_DURATION_AND_RUNS.0)
    {
        times.iter_mut().zip(runner.time_nodes(bindings)?).for_each(|(times, time)| times.push(time));
    }
    times.iter_mut().for_each(|times| times.sort_unstable());
    Ok(times)
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "run: {:.3} ms", self.seconds * 1e3)?;
        self.peaks
            .iter()
            .try_for_each(|(precision, peak)| write!(f, "; peak in {precision}: {:.0} Gop/s", peak / 1e9))?;
        writeln!(f, "\n")?;
        let percent = |fraction: f64| format!("{:.0}%", 100.0 * fraction);
        let format_row = |op: &OpTime| {
            [
                op.op.into(),
                op.precision.map(|precision| precision.to_string()).unwrap_or_default(),
                op.nodes.to_string(),
                format!("{:.3}", op.seconds * 1e3),
                percent(op.seconds / self.seconds.max(f64::MIN_POSITIVE)),
                op.precision.map(|_| format!("{:.1}", op.operations / op.seconds / 1e9)).unwrap_or_default(),
                op.share_of_peak.map(percent).unwrap_or_default(),
            ]
        };
        table::write_table(
            f,
            ["op", "precision", ">nodes", ">ms", ">of run", ">Gop/s", ">of peak"],
            self.ops.iter().map(format_row),
        )
    }
}
