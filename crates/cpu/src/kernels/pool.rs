//! Sequence pooling and segment broadcast, which convert between one row per token and one row per sequence.

use tolka_graph::ops::{Pool, Pooling, SegmentBroadcast};
use tolka_runtime::Result;

use crate::context::KernelContext;

pub fn run_pool(context: KernelContext<'_>) -> Result<()> {
    let ((&Pool { pooling }, inputs), values) = (context.get_op_and_inputs(), context.values);
    let (sequences, width) =
        (values.extents().sequences(values.get_row_dim(inputs[0]))?, context.results[0].shape()[1].max(1));
    for (sequence, out) in context.results[0].as_mut_slice::<f32>().chunks_mut(width).enumerate() {
        let range = sequences.token_range(sequence);
        let mut rows = values.get_f32_slice(inputs[0])[range.start * width..range.end * width].chunks(width);
        let Some(first) = (if pooling == Pooling::Last { rows.next_back() } else { rows.next() }) else {
            out.fill(0.0);
            continue;
        };
        out.copy_from_slice(first);
        match pooling {
            Pooling::First | Pooling::Last => {}
            Pooling::Max => rows.for_each(|row| out.iter_mut().zip(row).for_each(|(out, &x)| *out = out.max(x))),
            Pooling::Mean | Pooling::Sum => rows.for_each(|row| out.iter_mut().zip(row).for_each(|(out, x)| *out += x)),
        }
        if pooling == Pooling::Mean {
            out.iter_mut().for_each(|sum| *sum /= range.len() as f32);
        }
    }
    Ok(())
}

pub fn run_segment_broadcast(context: KernelContext<'_>) -> Result<()> {
    let (x, dim) =
        (context.values.get_tensor(context.node.inputs()[0]), context.values.get_row_dim(context.node.value()));
    let (rows, width) =
        (SegmentBroadcast::iter_source_rows(x.shape()[0], context.values.extents().sequences(dim)?)?, x.shape()[1]);
    for (out, row) in context.results[0].as_mut_slice::<f32>().chunks_mut(width.max(1)).zip(rows) {
        out.copy_from_slice(&x.as_slice()[row * width..][..width]);
    }
    Ok(())
}
