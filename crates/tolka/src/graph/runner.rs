//! A compiled graph that any number of threads can run.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tolka_engine::EngineLimits;
use tolka_engine::fork::{ForkGuard, PerProcess};
use tolka_graph::ops::Precision;
use tolka_graph::{Graph, Placeholder, Tensor};
use tolka_models::Usage;
use tolka_runtime::{Backend, Bindings, Executor, Plan};

use super::Input;
use crate::{Builder, Result};

/// A graph, compiled for one device. Threads share it, and each brings its own [`Bindings`].
pub struct Runner {
    plan: Arc<dyn Plan>,
    pool: PerProcess<ExecutorPool>,
    thread_count: usize,
}

#[derive(Default)]
struct ExecutorPool {
    /// The executors of finished runs, with their working memory and worker threads.
    idle_executors: Mutex<Vec<Box<dyn Executor>>>,
    /// Each run holds a clone, so the count stays correct even if a run panics.
    active_runs: Arc<()>,
}

/// The source of a graph. It converts from a [`Graph`], a string or a path.
#[derive(Clone, Debug)]
pub enum Origin {
    /// A graph in memory. A [`Runner`] keeps its placeholders.
    Graph(Graph),
    /// A graph file, a bundle, or any other model, whose [raw](Usage::Raw) graph is used.
    Model(String),
}

/// The builder of a [`Runner`].
pub type RunnerBuilder = Builder<RunnerSettings>;

/// The settings that are specific to a [`RunnerBuilder`].
#[derive(Clone, Default)]
pub struct RunnerSettings(());

impl RunnerBuilder {
    /// Compiles the graph. One that comes from files goes through the plan cache.
    pub fn build(&self) -> Result<Runner> {
        let (compiled, backend) = self.compile(&self.resolve_description(Usage::Raw)?, Precision::F32)?;
        Runner::load(&*backend, compiled.graph, self.limits)
    }
}

impl Runner {
    /// Creates a builder. The default precision is f32.
    pub fn builder(origin: impl Into<Origin>) -> RunnerBuilder {
        RunnerBuilder::from_origin(origin.into())
    }

    pub(crate) fn load(backend: &dyn Backend, lowered: Graph, limits: EngineLimits) -> Result<Self> {
        let plan = backend.load_plan(vec![lowered], Precision::F32)?;
        let thread_count = limits.thread_count();
        let pool = ExecutorPool {
            idle_executors: Mutex::new(vec![plan.clone().create_executor()?]),
            active_runs: Arc::default(),
        };
        Ok(Self { pool: PerProcess::new(pool), plan, thread_count })
    }

    /// The graph as it runs: fused, with packed weights.
    pub fn graph(&self) -> &Graph {
        &self.plan.graphs()[0]
    }

    /// The inputs, in the graph's order.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = &Placeholder> + Clone {
        self.graph().inputs().iter().map(|(input, _)| input)
    }

    /// The outputs, in the graph's order.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = &Placeholder> + Clone {
        self.graph().outputs().iter().map(|(output, _)| output)
    }

    /// Runs on the bound inputs and binds the outputs, reusing the output memory of the previous run if there was one.
    ///
    /// Runs that overlap divide the threads among them, which never changes a result.
    pub fn run(&self, bindings: &mut Bindings) -> Result<()> {
        self.with_executor(|executor| executor.run(0, bindings))
    }

    /// Like [`run`](Self::run), but returns the time that each node of the [`graph`](Self::graph) took.
    pub fn time_nodes(&self, bindings: &mut Bindings) -> Result<Vec<Duration>> {
        self.with_executor(|executor| executor.profile(0, bindings))
    }

    /// Runs on a value for each input name, and returns the [`outputs`](Self::outputs) in order.
    pub fn call(&self, inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input>)>) -> Result<Vec<Tensor>> {
        let mut bindings = self.bind(inputs)?;
        self.run(&mut bindings)?;
        Ok(self.outputs().map(|output| bindings.get(output).expect("a run binds every output").clone()).collect())
    }

    fn with_executor<T>(&self, run: impl FnOnce(&mut dyn Executor) -> tolka_runtime::Result<T>) -> Result<T> {
        let (_fork_guard, pool) = (ForkGuard::acquire(), self.pool.get_or_init(ExecutorPool::default));
        let (active_runs, idle_executor) = (pool.active_runs.clone(), pool.lock_idle_executors().pop());
        let mut executor = idle_executor.map_or_else(|| self.plan.clone().create_executor(), Ok)?;
        executor.set_thread_count((self.thread_count / (Arc::strong_count(&active_runs) - 1)).max(1));
        let result = run(&mut *executor);
        pool.lock_idle_executors().push(executor);
        Ok(result?)
    }
}

impl ExecutorPool {
    fn lock_idle_executors(&self) -> MutexGuard<'_, Vec<Box<dyn Executor>>> {
        tolka_runtime::lock(&self.idle_executors)
    }
}

impl From<Graph> for Origin {
    fn from(graph: Graph) -> Self {
        Self::Graph(graph)
    }
}

impl From<&Graph> for Origin {
    fn from(graph: &Graph) -> Self {
        Self::Graph(graph.clone())
    }
}

macro_rules! impl_origin_from_path {
    ($($type:ty),*) => {$(
        impl From<$type> for Origin {
            fn from(model: $type) -> Self {
                Self::Model(Path::new(&model).to_string_lossy().into())
            }
        }
    )*};
}
impl_origin_from_path!(&str, String, &String, &Path, PathBuf, &PathBuf);
