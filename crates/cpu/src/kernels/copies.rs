//! The ops that only move bytes.

use std::ops::Range;

use tolka_graph::ops::{Concat, Slice};
use tolka_graph::{DType, Tensor};
use tolka_kernels::MatrixMut;
use tolka_runtime::Result;

use crate::context::KernelContext;

pub fn run_zeros(context: KernelContext<'_>) -> Result<()> {
    context.results[0].bytes_mut().fill(0);
    Ok(())
}

pub fn run_reshape(context: KernelContext<'_>) -> Result<()> {
    context.results[0].bytes_mut().copy_from_slice(context.values.get_tensor(context.node.inputs()[0]).bytes());
    Ok(())
}

pub fn run_slice(context: KernelContext<'_>) -> Result<()> {
    let (axis, Range { start, .. }) =
        Slice::match_fixed_range(context.values.graph, context.node).expect("the kernel is selected for fixed ranges");
    let (x, result) = (context.values.get_tensor(context.node.inputs()[0]), &mut context.results[0]);
    let (byte_offset, len) = (start * get_block_bytes(x, axis + 1), get_block_bytes(result, axis));
    for (destination, source) in
        result.bytes_mut().chunks_mut(len.max(1)).zip(x.bytes().chunks(get_block_bytes(x, axis).max(1)))
    {
        destination.copy_from_slice(&source[byte_offset..][..len]);
    }
    Ok(())
}

pub fn run_concat(context: KernelContext<'_>) -> Result<()> {
    let ((&Concat { axis }, inputs), values, result) =
        (context.get_op_and_inputs(), context.values, &mut context.results[0]);
    let (parts, block_count) =
        (|| inputs.iter().map(|&input| values.get_tensor(input)), result.shape()[..axis].iter().product());
    if result.is_empty() {
        return Ok(());
    }
    if result.dtype() == DType::F32 {
        let len = result.len() / block_count;
        context.workspace.compute.fill_rows(
            MatrixMut::new(result.as_mut_slice(), block_count, len),
            &|block_range, out| {
                concat_blocks(parts().map(Tensor::as_slice), block_count, block_range, out);
            },
        );
    } else {
        concat_blocks(parts().map(Tensor::bytes), block_count, 0..block_count, result.bytes_mut());
    }
    Ok(())
}

/// Writes the blocks in `block_range` to `out`. Each is the concatenation of that block of every part.
fn concat_blocks<'a, T: Copy + 'a>(
    parts: impl Iterator<Item = &'a [T]>,
    block_count: usize,
    block_range: Range<usize>,
    out: &mut [T],
) {
    let (stride, mut offset) = (out.len() / block_range.len(), 0);
    for part in parts {
        let len = part.len() / block_count;
        for (destination, block) in out.chunks_exact_mut(stride).zip(block_range.clone()) {
            destination[offset..][..len].copy_from_slice(&part[block * len..][..len]);
        }
        offset += len;
    }
}

/// Returns the size in bytes of the dimensions from `axis` on.
pub fn get_block_bytes(tensor: &Tensor, axis: usize) -> usize {
    tensor.shape()[axis..].iter().product::<usize>() * tensor.dtype().size()
}
