//! im2col patches and max reductions, from which convolution and max pooling are built, and their gradients.

use tolka_graph::Tensor;
use tolka_graph::ops::{Col2Im, Im2Col, MaxGradient, Reduce, Reduction};
use tolka_graph::{Graph, Node};
use tolka_kernels::MatrixMut;
use tolka_runtime::Result;

use crate::context::KernelContext;

/// Partitions the result and the inputs along the dimensions before `axis`, and calls `job` in parallel on each
/// partition.
fn run_partitioned<const N: usize>(
    context: KernelContext<'_>,
    axis: usize,
    job: impl Fn([&[f32]; N], &mut [f32]) + Sync,
) -> Result<()> {
    let inputs: [&Tensor; N] = std::array::from_fn(|input| context.values.get_tensor(context.node.inputs()[input]));
    let (result, inner) = (&mut context.results[0], |tensor: &Tensor| tensor.shape()[axis..].iter().product::<usize>());
    let (rows, columns) = (result.shape()[..axis].iter().product(), inner(result));
    if rows * columns > 0 {
        context.workspace.compute.fill_rows(MatrixMut::new(result.as_mut_slice(), rows, columns), &|rows, out| {
            job(inputs.map(|input| &input.as_slice()[rows.start * inner(input)..rows.end * inner(input)]), out);
        });
    }
    Ok(())
}

fn get_input_shape<'a>(context: &KernelContext<'a>) -> &'a [usize] {
    context.values.get_tensor(context.node.inputs()[0]).shape()
}

pub fn run_im2col(context: KernelContext<'_>) -> Result<()> {
    let (op, shape) = (context.get_op_and_inputs::<Im2Col>().0, get_input_shape(&context));
    run_partitioned(context, 1, |[images], patches| op.gather_patches(shape, images, patches))
}

pub fn run_col2im(context: KernelContext<'_>) -> Result<()> {
    let (op, shape) = (context.get_op_and_inputs::<Col2Im>().0, get_input_shape(&context));
    run_partitioned(context, 1, |[_, patches], images| op.scatter_patches(shape, patches, images))
}

/// Returns the size of the reduced `axis`, and the product of the sizes after it.
fn get_reduction_sizes(context: &KernelContext<'_>, axis: usize) -> (usize, usize) {
    (get_input_shape(context)[axis], get_input_shape(context)[axis + 1..].iter().product())
}

fn compute_column_maxima(rows: &[f32], maxima: &mut [f32]) {
    maxima.fill(f32::NEG_INFINITY);
    for row in rows.chunks_exact(maxima.len()) {
        maxima.iter_mut().zip(row).for_each(|(max, &x)| *max = if x > *max { x } else { *max });
    }
}

/// Returns the reduced axis, if `node` is a [`Reduction::Max`] along one axis.
pub fn find_max_axis(graph: &Graph, node: &Node) -> Option<usize> {
    node.op::<Reduce>().filter(|op| op.reduction == Reduction::Max)?.get_single_axis(graph.ty(node.inputs()[0]))
}

pub fn run_max(context: KernelContext<'_>) -> Result<()> {
    let axis = find_max_axis(context.values.graph, context.node).expect("the kernel is selected for one axis");
    let (size, inner) = get_reduction_sizes(&context, axis);
    run_partitioned(context, axis, |[x], out| {
        out.chunks_exact_mut(inner)
            .enumerate()
            .for_each(|(index, maxima)| compute_column_maxima(&x[index * size * inner..][..size * inner], maxima));
    })
}

pub fn run_max_gradient(context: KernelContext<'_>) -> Result<()> {
    let axis = context.get_op_and_inputs::<MaxGradient>().0.axis;
    let (size, inner) = get_reduction_sizes(&context, axis);
    run_partitioned(context, axis, |[x, dy], out| {
        let mut maxima = vec![0.0; inner];
        for ((x, dy), out) in
            x.chunks_exact(size * inner).zip(dy.chunks_exact(inner)).zip(out.chunks_exact_mut(size * inner))
        {
            compute_column_maxima(x, &mut maxima);
            for (x, out) in x.chunks_exact(inner).zip(out.chunks_exact_mut(inner)) {
                for (((out, max), x), &dy) in out.iter_mut().zip(&mut maxima).zip(x).zip(dy) {
                    // The maximum is set to NaN once found, so that only its first occurrence gets the gradient.
                    (*out, *max) = if x == max { (dy, f32::NAN) } else { (0.0, *max) };
                }
            }
        }
    })
}
