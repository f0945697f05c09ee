//! Bindings and the tensor pool.

use tolka_graph::{DType, Declaration, Dim, Error, Graph, Placeholder, Sequences, Tensor, Type};
use tolka_runtime::bindings::{BindingError, Bindings, Difference, Side};
use tolka_runtime::pool::{Counters, PoolError, TensorPool};

fn build_f32_type(len: usize) -> Type {
    Type::new(DType::F32, [len])
}

fn build_weight(name: &str, len: usize) -> Placeholder {
    Declaration { trainable: true, ..Declaration::new(name, build_f32_type(len)) }.into()
}

fn build_vector(elements: &[f32]) -> Tensor {
    Tensor::new([elements.len()], elements)
}

fn build_bindings(tensors: &[(&str, &[f32])]) -> Bindings {
    let mut bindings = Bindings::default();
    for (name, elements) in tensors {
        bindings.insert(&build_weight(name, elements.len()), build_vector(elements)).unwrap();
    }
    bindings
}

#[test]
fn placeholders_bind_by_identity_in_stable_order() {
    let (placeholders, mut bindings) =
        ([build_weight("a", 1), build_weight("b", 2), build_weight("c", 3)], Bindings::default());
    assert_eq!((bindings.data_size(), bindings.first_unallocated(&placeholders)), (0, Some(&placeholders[0])));
    bindings.insert(&placeholders[1], build_vector(&[1.0, 2.0])).unwrap();
    assert_eq!(bindings.get(&build_weight("b", 2)), None);
    assert_eq!(bindings.allocate_all(&placeholders).unwrap(), 2);
    assert_eq!((bindings.data_size(), bindings.first_unallocated(&placeholders)), (24, None));
    assert_eq!(bindings.find("c"), Some((&placeholders[2], &build_vector(&[0.0; 3]))));

    bindings.update(&placeholders[0], build_vector(&[5.0])).unwrap();
    bindings.get_mut(&placeholders[0]).unwrap().as_mut_slice::<f32>()[0] += 1.0;
    bindings.erase(&placeholders[1]).unwrap();
    assert!(
        bindings.iter().eq([(&placeholders[0], &build_vector(&[6.0])), (&placeholders[2], &build_vector(&[0.0; 3]))])
    );
    bindings.clear();
    assert_eq!(bindings.first_unallocated(&placeholders), Some(&placeholders[0]));
}

#[test]
fn invalid_calls_return_errors_without_side_effects() {
    use BindingError::*;
    let (a, b, one) = (build_weight("a", 1), build_weight("b", 1), build_vector(&[1.0]));
    let mut bindings = Bindings::from_lists(std::slice::from_ref(&a), std::slice::from_ref(&one)).unwrap();
    assert!(matches!(bindings.insert(&a, build_vector(&[2.0])), Err(AlreadyBound(_))));
    assert!(matches!(bindings.allocate(&a), Err(AlreadyBound(_))));
    assert!(matches!(bindings.allocate(&build_weight("a", 1)), Err(DuplicateName(_))));
    for mismatched in [build_vector(&[]), Tensor::new([1], [1]), Tensor::new([1, 1], [1.0_f32])] {
        assert!(matches!(bindings.insert(&b, mismatched.clone()), Err(TypeMismatch { .. })));
        assert!(matches!(bindings.update(&a, mismatched), Err(TypeMismatch { .. })));
    }
    assert!(matches!(bindings.update(&b, one.clone()), Err(NotBound(_))));
    assert!(matches!(bindings.erase(&b), Err(NotBound(_))));
    for ty in [build_f32_type(usize::MAX), Type::new(DType::Opaque, [1])] {
        assert!(matches!(bindings.allocate(&Placeholder::new("c", ty)), Err(Unsized { .. })));
    }
    assert!(matches!(Bindings::from_lists(&[b], &[]), Err(LengthMismatch { placeholders: 1, tensors: 0 })));
    assert!(bindings.iter().len() == 1 && bindings.get(&a).unwrap().is_view_of(&one));
}

#[test]
fn prepare_resizes_to_extents_and_reuses_buffer() {
    let ty = Type::new(DType::F32, [Dim::ragged("t"), Dim::symbolic("n")]);
    let (mut graph, mut bindings) = (Graph::new(), Bindings::default());
    graph.input("x", ty.clone()).unwrap();
    let (x, y) = (&graph.inputs()[0].0, Placeholder::new("y", ty));
    assert!(matches!(bindings.learn_extents(graph.inputs()), Err(BindingError::Unbound(_))));
    assert!(matches!(bindings.prepare(&y), Err(BindingError::Graph(Error::UnknownExtent(_)))));

    bindings.insert(x, Tensor::zeros(DType::F32, [0, 0])).unwrap();
    let buffers = [(5, 40), (2, 3), (5, 40)].map(|(tokens, n)| {
        bindings.update(x, Tensor::zeros(DType::F32, [tokens, n])).unwrap();
        *bindings.extents.sequences_mut("t") = Sequences::from_lengths([1, tokens - 1]);
        bindings.learn_extents(graph.inputs()).unwrap();
        let output = bindings.prepare(&y).unwrap();
        assert_eq!(output.shape(), [tokens, n]);
        output.bytes().as_ptr()
    });
    assert_eq!(buffers, [buffers[0]; 3]);

    *bindings.extents.sequences_mut("t") = Sequences::from_lengths([4]);
    assert!(matches!(bindings.learn_extents(graph.inputs()), Err(BindingError::Graph(Error::InputMismatch { .. }))));
}

#[test]
fn borrowed_tensors_are_written_in_place_and_returned() {
    let (placeholders, mut tensors) =
        ([build_weight("a", 1), build_weight("b", 2)], [build_vector(&[1.0]), build_vector(&[2.0, 3.0])]);
    let addresses = tensors.each_ref().map(|tensor| tensor.bytes().as_ptr());
    let mut bindings = Bindings::borrowing(&placeholders, &mut tensors).unwrap();
    assert_eq!(bindings.data_size(), 12);
    bindings.prepare(&placeholders[1]).unwrap().as_mut_slice::<f32>()[0] = 7.0;
    bindings.erase(&placeholders[0]).unwrap();
    drop(bindings);

    let reversed = [placeholders[1].clone(), placeholders[0].clone()];
    assert!(matches!(Bindings::borrowing(&reversed, &mut tensors), Err(BindingError::TypeMismatch { .. })));
    assert!(matches!(Bindings::borrowing(&placeholders[..1], &mut tensors), Err(BindingError::LengthMismatch { .. })));
    assert_eq!(tensors, [build_vector(&[1.0]), build_vector(&[7.0, 3.0])]);
    assert_eq!(tensors.each_ref().map(|tensor| tensor.bytes().as_ptr()), addresses);
}

#[test]
fn tensor_view_does_not_copy() {
    let elements = vec![1.0_f32, 2.0];
    let address = elements.as_ptr();
    assert_eq!(Tensor::view([2], elements).unwrap().as_slice::<f32>().as_ptr(), address);
    assert!(Tensor::view([3], [1_i32, 2]).is_err());
}

#[test]
fn clone_copies_buffers() {
    let original = build_bindings(&[("a", &[1.0]), ("b", &[2.0, 3.0])]);
    let clone = original.clone();
    assert!(clone.iter().eq(original.iter()));
    assert!(clone.iter().zip(original.iter()).all(|((_, a), (_, b))| !a.is_view_of(b)));

    let others = [build_weight("extra", 1), build_weight("b", 2), build_weight("a", 1)];
    let rebound = original.clone_onto(&others).unwrap();
    assert_eq!((rebound.get(&others[0]), rebound.get(&others[1])), (None, Some(&build_vector(&[2.0, 3.0]))));
    assert!(matches!(original.clone_onto(&others[..2]), Err(BindingError::NameNotFound { side: Side::Target, .. })));
    assert!(matches!(original.clone_onto(&[build_weight("a", 2)]), Err(BindingError::TypeMismatch { .. })));
}

#[test]
fn copy_trainable_to_is_atomic() {
    let mut source = build_bindings(&[("a", &[1.0]), ("b", &[2.0])]);
    source.insert(&Placeholder::new("frozen", build_f32_type(1)), build_vector(&[3.0])).unwrap();
    for mut target in [build_bindings(&[("a", &[0.0])]), build_bindings(&[("a", &[0.0]), ("b", &[])])] {
        assert!(source.copy_trainable_to(&mut target).is_err());
        assert_eq!(target.find("a").unwrap().1, &build_vector(&[0.0]));
    }
    let mut target = build_bindings(&[("frozen", &[0.0]), ("b", &[0.0]), ("a", &[0.0])]);
    source.copy_trainable_to(&mut target).unwrap();
    assert_eq!(source.compare(&target, 0.0), Err(Difference::Element { name: "frozen".into(), index: 0 }));
    source.copy_to(&mut target, "frozen").unwrap();
    assert_eq!(source.compare(&target, 0.0), Ok(()));

    for (name, missing) in [("z", Side::Source), ("a", Side::Target)] {
        let error = source.copy_to(&mut Bindings::default(), name);
        assert!(matches!(error, Err(BindingError::NameNotFound { side, .. }) if side == missing));
    }
}

#[test]
fn compare_reports_first_difference() {
    let compare =
        |left: &[f32], right: &[f32]| build_bindings(&[("a", left)]).compare(&build_bindings(&[("a", right)]), 0.25);
    let element = |index| Err(Difference::Element { name: "a".into(), index });
    assert_eq!(compare(&[1.0, f32::INFINITY], &[1.25, f32::INFINITY]), Ok(()));
    assert_eq!(compare(&[1.0, 2.0, 3.0], &[1.0, 2.5, 4.0]), element(1));
    assert_eq!(compare(&[f32::NAN], &[f32::NAN]), element(0));
    assert_eq!(
        compare(&[1.0], &[]),
        Err(Difference::Type { name: "a".into(), left: build_f32_type(1), right: build_f32_type(0) })
    );

    let (some, none, missing) =
        (build_bindings(&[("a", &[])]), Bindings::default(), Err(Difference::Missing { name: "a".into() }));
    assert!(some.compare(&none, 0.0) == missing && none.compare(&some, 0.0) == missing);

    let bind_single =
        |tensor: Tensor| Bindings::from_lists(&[Placeholder::new("a", Type::from_tensor(&tensor))], &[tensor]).unwrap();
    assert_eq!(
        bind_single(Tensor::scalar(i64::MAX)).compare(&bind_single(Tensor::scalar(i64::MAX - 1)), 0.5),
        element(0)
    );
    assert_eq!(bind_single(Tensor::opaque([1], 2)).compare(&bind_single(Tensor::opaque([1], 3)), 0.5), element(2));
}

#[test]
fn pool_reuses_tensors_in_lifo_order() {
    let pool = TensorPool::new();
    pool.reserve(&build_f32_type(1), 1).unwrap();
    pool.reserve(&build_f32_type(2), 5).unwrap();
    let loans: Vec<_> = (0..10).map(|index| pool.get(&build_f32_type(1 + index % 2)).unwrap()).collect();
    let last = loans[9].bytes().as_ptr();
    drop(loans);
    let counters = Counters {
        types: 2,
        gets: 10,
        allocations: 10,
        inline_allocations: 4,
        reclaims: 10,
        frees: 0,
        idle: 10,
        bytes: 60,
    };
    assert_eq!(pool.counters(), counters);

    let loan = pool.get(&build_f32_type(2)).unwrap();
    assert_eq!(loan.bytes().as_ptr(), last);
    pool.clear();
    assert!(matches!(TensorPool::new().reclaim(loan), Err(PoolError::ForeignTensor)));
    assert_eq!(pool.counters(), Counters { gets: 11, reclaims: 11, frees: 9, idle: 1, bytes: 8, ..counters });
    assert!(matches!(pool.get(&Type::new(DType::F32, [Dim::symbolic("n")])), Err(PoolError::Unsized(_))));
    assert_eq!(pool.get(&build_f32_type(1)).unwrap().shape(), [1]);
}

#[test]
fn loan_outlives_pool_handle() {
    let (a, mut bindings) = (build_weight("a", 2), Bindings::default());
    bindings.insert(&a, TensorPool::new().get(&build_f32_type(2)).unwrap()).unwrap();
    assert_eq!(bindings.get(&a), Some(&build_vector(&[0.0; 2])));
    bindings.erase(&a).unwrap();
}

#[test]
fn reserved_only_pool_does_not_allocate() {
    let pool = TensorPool::reserved_only();
    pool.reserve(&build_f32_type(1), 1).unwrap();
    let loan = pool.get(&build_f32_type(1)).unwrap();
    assert!(matches!(pool.get(&build_f32_type(1)), Err(PoolError::Empty(_))));
    pool.clone().reclaim(loan).unwrap();
    let _again = pool.get(&build_f32_type(1)).unwrap();
    assert!(matches!(pool.counters(), Counters { gets: 3, allocations: 1, reclaims: 1, .. }));
}

#[test]
fn pool_cap_counts_loans_and_evicts_idle_tensors() {
    let pool = TensorPool::with_cap(100);
    pool.reserve(&build_f32_type(5), 5).unwrap();
    assert!(matches!(pool.reserve(&build_f32_type(5), 1), Err(PoolError::OverCap { .. })));
    let _large = pool.get(&build_f32_type(15)).unwrap();
    assert!(matches!(pool.get(&build_f32_type(15)), Err(PoolError::OverCap { requested_bytes: 60, cap: 100 })));
    assert!(matches!(pool.counters(), Counters { frees: 3, idle: 2, bytes: 100, .. }));

    pool.get(&build_f32_type(5)).unwrap().resize_for_reuse(DType::F32, [500]);
    assert!(matches!(pool.counters(), Counters { frees: 4, idle: 1, bytes: 80, .. }));
}

#[test]
fn pool_is_thread_safe() {
    let pool = TensorPool::with_cap(16);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..500).for_each(|_| drop(pool.get(&build_f32_type(1)).unwrap())));
        }
    });
    let counters = pool.counters();
    assert_eq!((counters.gets, counters.reclaims, counters.idle), (2000, 2000, counters.allocations));
}

#[test]
fn bindings_return_loans_to_pool() {
    let (pool, mut bindings) = (TensorPool::new(), build_bindings(&[("owned", &[1.0])]));
    let placeholders =
        ["a", "b", "c", "d"].map(|name| Placeholder::new(name, Type::new(DType::F32, [Dim::symbolic("n")])));
    for placeholder in &placeholders {
        bindings.insert(placeholder, pool.get(&build_f32_type(1)).unwrap()).unwrap();
    }
    drop(bindings.clone());
    bindings.extents.set_size("n", 1);
    bindings.prepare(&placeholders[0]).unwrap();
    assert_eq!(pool.counters().idle, 0);

    bindings.extents.set_size("n", 2);
    assert_eq!(bindings.prepare(&placeholders[0]).unwrap().shape(), [2]);
    bindings.erase(&placeholders[1]).unwrap();
    assert_eq!(pool.counters().idle, 2);
    bindings.clear();
    assert!(matches!(pool.counters(), Counters { reclaims: 4, idle: 4, frees: 0, .. }));
}
