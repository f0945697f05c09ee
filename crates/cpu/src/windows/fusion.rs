//! Pattern-matches convolutions and pooling among primitive ops.

use tolka_graph::ops::{Activation, Binary, Broadcast, Im2Col, MatMul, Reduce, Reduction, Reshape};
use tolka_graph::passes::{self, Replacement, Rewriter};
use tolka_graph::{DType, Dim, Graph, Node, Result, Value};
use tolka_runtime::Precisions;

use super::{FusedConvolution, MAX_AXES, WindowReduction};

/// Winograd's filters are four times as large. For an image with a shorter side than this, reading them takes longer
/// than the arithmetic.
const MIN_WINOGRAD_SIZE: usize = 10;

/// Creates [`FusedConvolution`] and [`WindowReduction`] ops. A convolution with constant filters is fused with the
/// constant scales and shifts that follow it, which covers batch norm, and then with a residual and an activation.
pub fn fuse_windows(graph: &Graph, precisions: &Precisions) -> Result<Graph> {
    let fuser = Fuser { graph, is_constant: passes::find_constant_nodes(graph), precisions };
    let fused = passes::rewrite(graph, |rewriter, node| match *node.inputs() {
        _ if fuser.is_constant[node.index()] => Ok(None),
        [patches, filters] if node.op::<MatMul>().is_some() && !graph.needs_shape_check(node) => {
            fuser.fuse_convolution(rewriter, node, patches, filters)
        }
        [reduced] if node.op::<Reshape>().is_some() => fuser
            .match_window_reduction(node, reduced)
            .map_or(Ok(None), |(reduction_op, inputs)| rewriter.apply(reduction_op, &inputs)),
        [convolved] => node.op().map_or(Ok(None), |&activation| fuse_activation(rewriter, convolved, activation)),
        [a, b] => match node.op() {
            // The later operand is tried first, since fusing it moves its convolution the shorter distance.
            Some(&binary @ (Binary::Add | Binary::Mul)) => {
                match fuser.fuse_binary(rewriter, binary, a.max(b), a.min(b))? {
                    None => fuser.fuse_binary(rewriter, binary, a.min(b), a.max(b)),
                    fused => Ok(fused),
                }
            }
            _ => Ok(None),
        },
        _ => Ok(None),
    })?;
    passes::remove_dead_code(&fused)
}

struct Fuser<'a> {
    graph: &'a Graph,
    is_constant: Vec<bool>,
    precisions: &'a Precisions,
}

impl Fuser<'_> {
    fn match_patches(&self, value: Value, padding_value: f32) -> Option<(&Im2Col, Value)> {
        let (patches, inputs) = self.graph.match_producer::<Im2Col>(value)?;
        (patches.pad_value == padding_value && patches.window.axes.len() <= MAX_AXES).then(|| (patches, inputs[0]))
    }

    fn fuse_convolution(&self, rewriter: &mut Rewriter<'_>, node: &Node, patches: Value, matrix: Value) -> Replacement {
        let (result, outputs) = (&node.types[0], node.types[0].width().unwrap_or_default());
        let has_filters = self.is_constant[matrix.node()] && self.graph.ty(matrix).rank() == 2 && outputs > 0;
        let Some((Im2Col { window, .. }, images)) = self.match_patches(patches, 0.0).filter(|_| has_filters) else {
            return Ok(None);
        };
        let precision = self.precisions.get_precision(passes::find_weight_name(self.graph, matrix));
        let mut op = FusedConvolution {
            window: window.clone(),
            bias: false,
            residual: false,
            activation: None,
            precision,
            winograd: false,
        };
        let is_large = |size: &Dim| size.fixed().is_none_or(|size| size >= MIN_WINOGRAD_SIZE);
        op.winograd = op.supports_winograd([self.graph.ty(images).width().unwrap_or_default(), outputs])
            && result.dims[1..3].iter().all(is_large);
        let (images, matrix) = (rewriter.import(images)?, rewriter.import(matrix)?);
        let filters = rewriter.new.transpose_matrix(matrix)?;
        rewriter.new.apply_all(op, &[images, filters], Vec::new()).map(Some)
    }

    /// Returns the op and the inputs that compute the result of `node`, which reshapes `reduced`.
    fn match_window_reduction(&self, node: &Node, reduced: Value) -> Option<(WindowReduction, Vec<Value>)> {
        let (reduce @ &Reduce { reduction, .. }, &[terms]) = self.graph.match_producer(reduced)? else { return None };
        let axis = reduce.get_single_axis(self.graph.ty(terms))?;
        let (pixels, weights) = match self.graph.match_producer(terms) {
            Some((Binary::Mul, &[pixels, weights])) if reduction == Reduction::Sum => (pixels, Some(weights)),
            _ => (terms, None),
        };
        let padding_value = match reduction {
            Reduction::Max => f32::NEG_INFINITY,
            Reduction::Sum => 0.0,
            _ => return None,
        };
        let (Im2Col { window, .. }, images) =
            self.match_patches(self.graph.match_producer::<Reshape>(pixels)?.1[0], padding_value)?;
        let result = window.infer_output_type(self.graph.ty(images)).ok().filter(|result| *result == node.types[0])?;
        let mut dims = result.dims;
        dims.insert(dims.len() - 1, window.count_taps()?.into());
        let fits = axis + 2 == dims.len()
            && [pixels, terms].iter().all(|&value| self.graph.ty(value).dims == dims)
            && weights.is_none_or(|weights| self.graph.ty(weights).dims == dims[axis..]);
        fits.then(|| {
            (WindowReduction { window: window.clone(), reduction }, [images].into_iter().chain(weights).collect())
        })
    }

    /// Fuses an addition or multiplication with `other` into the convolution that produces `convolved`, if there is
    /// one.
    fn fuse_binary(&self, rewriter: &mut Rewriter<'_>, binary: Binary, convolved: Value, other: Value) -> Replacement {
        let Some((op, mut inputs)) =
            find_convolution_without_activation(rewriter, convolved)?.filter(|(op, _)| !op.residual)
        else {
            return Ok(None);
        };
        let (ty, other_ty) = (self.graph.ty(convolved), self.graph.ty(other));
        let outputs = ty.dims[ty.rank() - 1].clone();
        let is_per_channel = self.is_constant[other.node()]
            && other_ty.dtype == DType::F32
            && other_ty.rank() <= ty.rank()
            && other_ty.dims.iter().rev().skip(1).all(|dim| dim.fixed() == Some(1))
            && other_ty.dims.last().is_none_or(|last| *last == outputs || last.fixed() == Some(1));
        let (other, graph) = (rewriter.import(other)?, &mut rewriter.new);
        let op = if is_per_channel {
            let flat = graph.apply(Reshape { dims: other_ty.dims.last().cloned().into_iter().collect() }, &[other])?;
            let term = graph.apply(Broadcast { dims: vec![outputs.clone()] }, &[flat])?;
            if binary == Binary::Mul {
                let column = graph.apply(Reshape { dims: vec![outputs, 1.into()] }, &[term])?;
                inputs[1] = graph.times(inputs[1], column)?;
            }
            match inputs.get_mut(2) {
                Some(bias) => *bias = graph.apply(binary, &[*bias, term])?,
                None => inputs.extend((binary == Binary::Add).then_some(term)),
            }
            FusedConvolution { bias: inputs.len() > 2, ..op }
        } else if binary == Binary::Add && other_ty == ty {
            inputs.push(other);
            FusedConvolution { residual: true, ..op }
        } else {
            return Ok(None);
        };
        graph.apply_all(op, &inputs, Vec::new()).map(Some)
    }
}

fn fuse_activation(rewriter: &mut Rewriter<'_>, convolved: Value, activation: Activation) -> Replacement {
    let Some((op, inputs)) = find_convolution_without_activation(rewriter, convolved)? else { return Ok(None) };
    rewriter.new.apply_all(FusedConvolution { activation: Some(activation), ..op }, &inputs, Vec::new()).map(Some)
}

/// Returns the convolution without an activation that `value` was rewritten to, with its new inputs, unless `value` has
/// another reader.
fn find_convolution_without_activation(
    rewriter: &mut Rewriter<'_>,
    value: Value,
) -> Result<Option<(FusedConvolution, Vec<Value>)>> {
    let new = rewriter.import(value)?;
    let producer = rewriter.new.match_producer::<FusedConvolution>(new).filter(|(op, _)| op.activation.is_none());
    Ok(producer.filter(|_| rewriter.has_single_use(value)).map(|(op, inputs)| (op.clone(), inputs.to_vec())))
}
