/* The evidence that a rank learns from without waiting for a trainer. */
#ifndef AMS_COMPARED_H
#define AMS_COMPARED_H

/* A row that both the model and the physics have answered: an audit, or a miss. */
typedef struct {
    /* The model's score. It is infinite in an exclusion zone, and NaN if the row is novel or not
       finite. No threshold would accept either. */
    double score;
    double error;  /* the largest over the outputs, in tolerances */
    double weight; /* how many of the simulation's rows it stands for */
    const double *inputs;
} ComparedRow;

#endif
