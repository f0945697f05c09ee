//! Scans. Each step gathers its rows, runs the body's launches, and scatters their results.
//!
//! A step has one row for each active sequence, sorted by decreasing length, so finished sequences cost nothing.

use tolka_graph::ops::Scan;
use tolka_graph::{Dim, Node};

use super::builder::{KernelBuilder, get_numeric_view};
use super::shapes::{build_assignment, build_copy};
use super::{ANY_ROWS, GridSize, KernelArgument, Launch, LaunchKind, LaunchesResult};
use crate::plan::requirements::MatrixView;
use crate::plan::storage::{StoragePlanner, to_batch_dim};
use crate::plan::uploads::Upload;

/// The number of blocks that copy one row.
const BLOCKS_PER_ROW: usize = 4;

/// Builds a kernel that copies rows between the values outside a scan body and those inside it.
struct RowCopier {
    source: KernelBuilder,
    statements: String,
}

impl RowCopier {
    /// `schedule` is given for a ragged scan only.
    fn new(scan: &Scan, dim: &Dim, schedule: Option<MatrixView>) -> Self {
        let mut source = KernelBuilder::default();
        let step = source.add_argument(KernelArgument::ScanStep);
        source.define("STEP", step).define("REVERSE", scan.reverse).define("BLOCKS_PER_ROW", BLOCKS_PER_ROW);
        match schedule {
            Some(schedule) => source.define_matrix("SCHEDULE", schedule),
            None => source.define_size("LENGTH", std::slice::from_ref(dim)),
        };
        Self { source, statements: String::new() }
    }

    /// Adds a copy of one row with the dimensions `dims`. Each endpoint is a view and the CUDA variable that holds its
    /// row index.
    fn add_copy(&mut self, dims: &[Dim], endpoints: [(MatrixView, &str); 2]) {
        let [source_row, destination_row] =
            endpoints.map(|(view, row)| format!("{}, {row}", self.source.format_matrix(view)));
        self.statements += &format!("copy_row({source_row}, {destination_row}, {}); ", self.source.format_size(dims));
    }

    fn build_launch(mut self, step_dim: Option<&Dim>) -> Launch {
        self.source
            .push_code(&format!("#define COPY_STATEMENTS {}", self.statements))
            .push_code(include_str!("scan.cu"));
        self.source.build_launch(
            "copy_scan_rows",
            &Vec::from_iter(step_dim.cloned()),
            GridSize::PerRows { count: BLOCKS_PER_ROW, rows: 1 },
        )
    }
}

pub fn build_launches<'a>(node: &'a Node, storage: &mut StoragePlanner<'a>) -> LaunchesResult {
    let (scan, body) =
        (node.op::<Scan>().expect("the op is a scan"), &node.application().expect("the node is an op").bodies[0]);
    let dim = storage.get_token_dim(node, &storage.graph.ty(node.inputs()[scan.state_count]).dims[0])?;
    let step_dim = dim.sequences().map(|_| body.inputs()[scan.state_count].0.ty.dims[0].clone());
    let (name, row_dim_count) = (step_dim.as_ref().and_then(Dim::sequences), usize::from(step_dim.is_some()));
    let schedule = step_dim
        .as_ref()
        .map(|_| storage.add_integer_upload(Upload::ScanSchedule(dim.clone()), &to_batch_dim(&dim), 3));
    let [mut gather, mut scatter] = [(); 2].map(|()| RowCopier::new(scan, &dim, schedule.clone()));
    let outer_row = |index: usize| if index < scan.state_count { "sequence" } else { "token" };
    storage.disable_padding();
    storage.requirements.scanned_dims.push(dim.clone());

    // The results for the final states hold the current states during the scan.
    let (results, mut launches) =
        (Vec::from_iter(node.values().map(|value| storage.allocate_result(value))), Vec::new());
    let mut inputs = Vec::new();
    for (index, &input) in node.inputs().iter().enumerate() {
        let is_copied = index < scan.state_count + scan.scanned_count;
        inputs.push(if is_copied { get_numeric_view(storage, node, input)? } else { storage.get_view(input)? });
    }
    for (index, (ty, result)) in node.types.iter().zip(&results).enumerate() {
        if index < scan.state_count {
            step_dim.iter().for_each(|_| storage.add_row_count_check(node, [ty.dims[0].clone(), to_batch_dim(&dim)]));
            launches.push(build_copy(
                ty,
                [std::mem::replace(&mut inputs[index], result.clone()), result.clone()],
                storage,
            ));
        } else if Scan::is_summed(&body.outputs()[index].0.ty, name) {
            launches.push(build_assignment(ty, None, result.clone(), "0.f", storage));
        }
    }

    let step_launches = storage.with_scan_body(
        body,
        step_dim.clone().map(|step_dim| (step_dim, dim.clone())),
        |inner| -> LaunchesResult {
            for (index, ((input, value), view)) in body.inputs().iter().zip(inputs).enumerate() {
                if index < scan.state_count + scan.scanned_count {
                    gather.add_copy(
                        &input.ty.dims[row_dim_count..],
                        [(view, outer_row(index)), (inner.allocate_result(*value), "row")],
                    );
                } else {
                    inner.set_input_view(*value, view);
                }
            }
            let mut launches = vec![gather.build_launch(step_dim.as_ref())];
            launches.extend(super::build_launches(inner)?);
            for (index, ((output, value), result)) in body.outputs().iter().zip(results).enumerate() {
                let view = get_numeric_view(inner, node, *value)?;
                if Scan::is_summed(&output.ty, name) {
                    launches.push(build_assignment(&output.ty, Some(view), result, "Y[index] + X0[index]", inner));
                } else {
                    scatter.add_copy(&output.ty.dims[row_dim_count..], [(view, "row"), (result, outer_row(index))]);
                }
            }
            launches.push(scatter.build_launch(step_dim.as_ref()));
            Ok(launches)
        },
    )?;
    launches.push(Launch {
        row_dims: Vec::new(),
        row_range: ANY_ROWS,
        kind: LaunchKind::Scan { dim, step_dim, launches: step_launches },
    });
    Ok(launches)
}
