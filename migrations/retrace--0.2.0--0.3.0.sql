SELECT retrace._lock_out_batches();
