"""Mixed models, fitted in one stage. A group lies within one site, so the marginal likelihood is a sum over sites.

At a site: `levels` and `shrinkage` hold the random terms, and `products`, `laplace` and `quadrature` make the sums.
At the coordinator: `solver` fits the model by `descent`, with `variance_step`, and `profile` for a measurement.
"""
