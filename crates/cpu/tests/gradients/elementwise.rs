//! The gradients of the elementwise ops, and of the ops that check shapes at run time.

use super::*;

#[test]
fn gradients_with_run_time_shape_checks_are_correct() {
    for shapes in [["n 2", "3 2"], ["one 2", "n 2"]] {
        check_gradients(shapes, |case| case.apply_op(Binary::Mul, &shapes));
    }
    for shapes in [["2 n", "3 4"], ["one 2 3", "n 3 4"]] {
        check_gradients(shapes, |case| case.apply_op(MatMul, &shapes));
    }
    check_gradients("reshape", |case| case.apply_op(Reshape { dims: parse_dims("6") }, &["n 2"]));
    check_gradients("broadcast", |case| case.apply_op(Broadcast { dims: parse_dims("n 2") }, &["one 2"]));
    for (reduction, dims) in [(Reduction::Sum, "one 4 1"), (Reduction::Mean, "1 1 1"), (Reduction::Maximum, "n 1 5")] {
        let op = Reduce::from_result_dims(reduction, parse_dims(dims));
        check_gradients(reduction, |case| case.apply_op(op, &["n 4 5"]));
    }
    let axes = [Slice::new(1, 1..3).axes, Slice::new(2, 0..2).axes].concat();
    check_gradients("slice", |case| case.apply_op(Slice { axes }, &["n 4 3"]));
}

#[test]
fn elementwise_gradients_are_correct() {
    use Activation::*;
    for op in [Relu, Swish, Gelu, GeluTanh, GeluSigmoid, Sigmoid, Tanh] {
        check_gradients(op, |case| case.apply_op(op, &["~a 5"]));
    }
    // These inputs are between -0.5 and 0.5, which is inside every domain. The other functions get positive inputs.
    for op in [Unary::Abs, Unary::ExpM1, Unary::Log1p, Unary::Erf, Unary::Sin, Unary::Cos, Unary::Tan, Unary::Asin]
        .into_iter()
        .chain([Unary::Acos, Unary::Atan, Unary::Sinh, Unary::Cosh, Unary::Tanh, Unary::Asinh, Unary::Atanh])
    {
        check_gradients(op, |case| {
            let (x, half) = (case.add_trainable("~a 5"), case.graph.scalar(0.5));
            let x = case.graph.times(x, half)?;
            case.graph.apply_all(op, &[x], Vec::new())
        });
    }
    check_gradients(Unary::Acosh, |case| {
        let (x, one) = (case.add_positive("n 5")?, case.graph.scalar(1.0));
        let x = case.graph.plus(x, one)?;
        case.graph.apply_all(Unary::Acosh, &[x], Vec::new())
    });
    for op in [Binary::Min, Binary::Max] {
        check_gradients(op, |case| {
            // The offset keeps the operands further apart than the finite difference step.
            let (a, b, offset) = (case.add_trainable("~a 3"), case.add_trainable("3"), case.graph.scalar(0.01));
            let b = case.graph.plus(b, offset)?;
            case.graph.apply_all(op, &[a, b], Vec::new())
        });
    }
    for op in [Unary::Neg, Unary::Exp, Unary::Log, Unary::Sqrt] {
        check_gradients(op, |case| case.add_positive("n 5").and_then(|x| case.graph.apply_all(op, &[x], Vec::new())));
    }
    for op in [Binary::Add, Binary::Sub, Binary::Mul, Binary::Div] {
        for shapes in [["~a 3", "~a 3"], ["~a 3", "3"], ["~a 1", "~a 3"], ["", "n 2"], ["n 1 2", "4 1"]] {
            check_gradients((op, shapes), |case| {
                let inputs = [case.add_trainable(shapes[0]), case.add_positive(shapes[1])?];
                case.graph.apply_all(op, &inputs, Vec::new())
            });
        }
    }
    check_gradients("cast", |case| {
        let wide = case.apply_op(Cast { to: DType::F64 }, &["n 2"])?;
        case.graph.apply_all(Cast { to: DType::F32 }, &wide, Vec::new())
    });
    check_gradients("dropout", |case| {
        let inputs = [case.add_trainable("~a 5"), case.add_key()];
        case.graph.apply_all(Dropout { rate: 0.3, stream: 2 }, &inputs, Vec::new())
    });
}
